import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.storm.StormSubmitter;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.utils.DRPCClient;
import org.apache.storm.utils.Utils;

/**
 * Storm's own client, in either generation. Each line of input names a method of this class and
 * its arguments, between tabs, and gets one line that starts with "=".
 */
public class Client {
    public static void main(String[] args) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split("\t");
            Object rest = Arrays.copyOfRange(words, 1, words.length);
            try {
                System.out.println("=" + Client.class.getMethod(words[0], String[].class).invoke(null, rest));
            } catch (InvocationTargetException failure) {
                failure.getCause().printStackTrace();
                System.out.println("=" + failure.getCause());
            }
        }
    }

    /** Arguments: a method of Topologies, the topology's name, then keys and values of its conf. */
    public static String submit(String[] args) throws Exception {
        Map<String, Object> conf = new HashMap<>();
        for (int i = 2; i < args.length; i += 2) {
            conf.put(args[i], args[i + 1].equals("true") ? true : args[i + 1]);
        }
        StormSubmitter.submitTopology(args[1], conf, (StormTopology) Topologies.class.getMethod(args[0]).invoke(null));
        return "submitted";
    }

    /** Arguments: the port, the function and its argument. */
    public static String execute(String[] args) throws Exception {
        DRPCClient client = new DRPCClient(Utils.readStormConfig(), "127.0.0.1", Integer.parseInt(args[0]));
        try {
            return client.execute(args[1], args[2]);
        } finally {
            client.close();
        }
    }

    public static String callEverything(String[] args) throws Exception {
        return new Calls().everything(args[0]);
    }
}
