import java.util.Map;
import org.apache.storm.generated.DistributedRPC;
import org.apache.storm.thrift.protocol.TBinaryProtocol;
import org.apache.storm.thrift.transport.TSSLTransportFactory;
import org.apache.storm.utils.Utils;

/** Storm's DRPCClient has no TLS, so this puts its generated client on Thrift's TLS socket. */
public class SecureCaller {
    public static String execute(int port, String function, String arguments) throws Exception {
        Map<String, Object> conf = Utils.readStormConfig();
        String prefix = "nimbus.thrift.tls.client.";
        String password = (String) conf.get(prefix + "keystore.password");
        var stores = new TSSLTransportFactory.TSSLTransportParameters();
        stores.setKeyStore((String) conf.get(prefix + "keystore.path"), password, null, "PKCS12");
        stores.setTrustStore((String) conf.get(prefix + "truststore.path"), password, null, "PKCS12");
        try (var socket = TSSLTransportFactory.getClientSocket("127.0.0.1", port, 60_000, stores)) {
            return new DistributedRPC.Client(new TBinaryProtocol(socket)).execute(function, arguments);
        }
    }

    public static void main(String[] args) throws Exception {
        System.out.println("=" + execute(Integer.parseInt(args[0]), args[1], args[2]));
    }
}
