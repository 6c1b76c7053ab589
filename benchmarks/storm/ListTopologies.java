import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;

/** Does what `storm list` does. That command's class is in a jar that is not installed here. */
public class ListTopologies {
    public static void main(String[] arguments) throws Exception {
        try (NimbusClient nimbus = NimbusClient.getConfiguredClient(Utils.readStormConfig())) {
            nimbus.getClient().getTopologySummaries().forEach(each -> System.out.println(each.get_name()));
        }
    }
}
