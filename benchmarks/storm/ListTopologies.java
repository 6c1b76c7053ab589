import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;

/** What `storm list` does, whose own class is in a jar that the benchmarks do not install. */
public class ListTopologies {
    public static void main(String[] arguments) throws Exception {
        try (NimbusClient nimbus = NimbusClient.getConfiguredClient(Utils.readStormConfig())) {
            nimbus.getClient().getTopologySummaries().forEach(each -> System.out.println(each.get_name()));
        }
    }
}
