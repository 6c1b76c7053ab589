import com.esotericsoftware.kryo.Kryo;
import com.esotericsoftware.kryo.Serializer;
import com.esotericsoftware.kryo.io.Input;
import com.esotericsoftware.kryo.io.Output;
import com.esotericsoftware.kryo.serializers.FieldSerializer;
import java.math.BigInteger;
import java.util.*;
import org.apache.storm.Config;
import org.apache.storm.serialization.IKryoDecorator;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** The part of {@link Core} with values that JSON could not carry. */
public class Serializers {
    /** It has no default constructor, so only its own serializer can make one. */
    public static class Parcel {
        final String text;

        Parcel(String text) {
            this.text = text;
        }

        public String toString() {
            return text;
        }
    }

    /** Registered in a component's conf. */
    public static class Letter {
        String text = "letter";

        public String toString() {
            return text;
        }
    }

    /** Registered by a decorator. */
    public static class Card extends Letter {}

    public static class Stamping extends Serializer<Parcel> {
        public void write(Kryo kryo, Output output, Parcel parcel) {
            output.writeString(parcel.text);
        }

        public Parcel read(Kryo kryo, Input input, Class type) {
            return new Parcel("stamped " + input.readString());
        }
    }

    public static class Decorator implements IKryoDecorator {
        public void decorate(Kryo kryo) {
            kryo.register(Card.class, new FieldSerializer<>(kryo, Card.class));
        }
    }

    static class Sender extends Probe.Spout {
        /** A receiver in the same worker must get this very object. */
        static final Parcel PARCEL = new Parcel("parcel");

        Sender() {
            super(new Fields("a", "b", "c", "d", "e", "f", "g", "h", "i"), List.of(new Values()));
        }

        void send(Values unused) {
            super.send(new Values(
                1, 2L, 3.5f, new byte[] {0, -1}, BigInteger.TEN.pow(20), new HashSet<>(Set.of("x")),
                new Letter(), new Card(), PARCEL));
        }

        public Map<String, Object> getComponentConfiguration() {
            var conf = new Config();
            conf.registerSerialization(Letter.class);
            return conf;
        }
    }

    static class Receiver extends Probe.Bolt {
        Object describe(Tuple input) {
            var values = input.getValues().stream().map(each -> each.getClass().getSimpleName() + " "
                + (each instanceof byte[] bytes ? Arrays.toString(bytes) : each));
            return List.of(Probe.PID, input.getValue(8) == Sender.PARCEL, values.toList());
        }
    }

    static void addTo(TopologyBuilder builder, Config conf) {
        conf.registerSerialization(Parcel.class, Stamping.class);
        conf.registerDecorator(Decorator.class);
        conf.setFallBackOnJavaSerialization(true); // Storm needs it to send metrics to another worker.
        builder.setSpout("sender", new Sender());
        builder.setBolt("receiver", new Receiver(), 4).allGrouping("sender");
    }
}
