import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.config.ConfigDef;

/** Prints each property of Kafka's Java clients: the client, the name and the default value. */
public class Properties {
    public static void main(String[] arguments) {
        print("consumer", ConsumerConfig.configDef());
        print("producer", ProducerConfig.configDef());
    }

    static void print(String client, ConfigDef definition) {
        for (var key : definition.configKeys().values()) {
            Object value = key.hasDefault() ? key.defaultValue : null;
            String text = value == null ? "1" : ConfigDef.convertToString(value, key.type);
            System.out.println(client + "\t" + key.name + "\t" + text);
        }
    }
}
