import java.util.Map;
import org.apache.storm.drpc.DRPCInvocationsClient;
import org.apache.storm.generated.DRPCExecutionException;
import org.apache.storm.utils.DRPCClient;
import org.apache.storm.utils.Utils;

/** Storm's own DRPC clients. Args: the callers' port, and the invocations port. */
public class Caller {
    public static void main(String[] args) throws Exception {
        Map<String, Object> conf = Utils.readDefaultConfig();
        try (DRPCClient client = new DRPCClient(conf, "127.0.0.1", Integer.parseInt(args[0]))) {
            System.out.println(client.execute("f", "h\u00e9llo").equals("h\u00e9llo!"));
            try {
                client.execute("f", "fail");
            } catch (DRPCExecutionException error) {
                System.out.println(error.get_type() + " " + error.get_msg());
            }
        }
        try (var poller = new DRPCInvocationsClient(conf, "127.0.0.1", Integer.parseInt(args[1]))) {
            System.out.println("[" + poller.fetchRequest("other").get_request_id() + "]");
        }
    }
}
