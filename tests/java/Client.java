import java.util.List;
import java.util.Map;
import org.apache.storm.StormSubmitter;
import org.apache.storm.generated.*;
import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;

/** Storm's own client, which checks every required field of what it reads. Args: spout's argv. */
public class Client {
    public static void main(String[] args) throws Exception {
        ComponentCommon common =
            new ComponentCommon(Map.of(), Map.of("default", new StreamInfo(List.of("line"), false)));
        SpoutSpec spout =
            new SpoutSpec(ComponentObject.shell(new ShellComponent(args[0], args[1])), common);
        StormSubmitter.submitTopology(
            "java", Map.of(), new StormTopology(Map.of("lines", spout), Map.of(), Map.of()));

        try (NimbusClient connection = NimbusClient.getConfiguredClient(Utils.readStormConfig())) {
            Nimbus.Iface nimbus = connection.getClient();
            String id = nimbus.getTopologySummaryByName("java").get_id();
            while (acked(nimbus.getTopologyInfo(id)) == 0) {
                Thread.sleep(50);
            }
            System.out.println("topologies " + nimbus.getClusterInfo().get_topologies_size());
            System.out.println("spouts " + nimbus.getUserTopology(id).get_spouts().keySet());
            nimbus.killTopology("java");
            try {
                nimbus.activate("absent");
            } catch (NotAliveException error) {
                System.out.println(error.get_msg());
            }
        }
    }

    private static long acked(TopologyInfo info) {
        SpoutStats stats = info.get_executors().get(0).get_stats().get_specific().get_spout();
        return stats.get_acked().get(":all-time").getOrDefault("default", 0L);
    }
}
