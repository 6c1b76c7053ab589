import java.util.Map;
import org.apache.storm.daemon.drpc.DRPC;
import org.apache.storm.daemon.drpc.DRPCThrift;
import org.apache.storm.generated.DistributedRPC;
import org.apache.storm.generated.DistributedRPCInvocations;
import org.apache.storm.metric.StormMetricsRegistry;
import org.apache.storm.security.auth.ThriftConnectionType;
import org.apache.storm.security.auth.ThriftServer;
import org.apache.storm.utils.Utils;

/** Storm's DRPC service on its two Thrift ports. Its own launcher is not in storm-server. */
public class DrpcServer {
    public static void main(String[] args) {
        Map<String, Object> conf = Utils.readStormConfig();
        var service = new DRPCThrift(new DRPC(new StormMetricsRegistry(), conf));
        var invocations = new ThriftServer(
            conf,
            new DistributedRPCInvocations.Processor<>(service),
            ThriftConnectionType.DRPC_INVOCATIONS);
        var calls = new ThriftServer(
            conf, new DistributedRPC.Processor<>(service), ThriftConnectionType.DRPC);
        new Thread(invocations::serve).start();
        calls.serve();
    }
}
