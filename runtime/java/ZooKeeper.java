package squall.host;

import java.io.File;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.concurrent.TimeUnit;
import org.apache.storm.shade.org.apache.zookeeper.server.PurgeTxnLog;
import org.apache.storm.shade.org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.storm.shade.org.apache.zookeeper.server.ZooKeeperServer;

/** The ZooKeeper in Storm's jars, for Trident on a cluster that has none. The arguments are a folder and a port. */
public final class ZooKeeper {
    private static final int TICK_MILLIS = 2000;
    private static final int SNAPSHOTS_KEPT = 3;

    private ZooKeeper() {}

    public static void main(String[] arguments) throws IOException, InterruptedException {
        File folder = new File(arguments[0]);
        InetSocketAddress address = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[1]));
        ServerCnxnFactory connections = ServerCnxnFactory.createFactory(address, 0);
        connections.startup(new ZooKeeperServer(folder, folder, TICK_MILLIS));
        while (true) {
            TimeUnit.HOURS.sleep(1);
            PurgeTxnLog.purge(folder, folder, SNAPSHOTS_KEPT);
        }
    }
}
