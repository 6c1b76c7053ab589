import java.util.Scanner;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.LocalHBaseCluster;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;

/**
 * A master and a region server, with a table `words`. It takes a folder and ZooKeeper's port.
 * For each line of input it prints the table's counters on one line, which begins with "=".
 */
public class HBaseServer {
    public static void main(String[] args) throws Exception {
        var conf = HBaseConfiguration.create();
        conf.set("hbase.rootdir", "file://" + args[0] + "/data");
        conf.set("hbase.tmp.dir", args[0]);
        conf.set("hbase.zookeeper.quorum", "127.0.0.1:" + args[1]);
        conf.set("hbase.master.hostname", "localhost");
        conf.set("hbase.unsafe.regionserver.hostname", "localhost");
        conf.set("hbase.wal.provider", "filesystem");
        conf.setBoolean("hbase.unsafe.stream.capability.enforce", false);
        conf.setInt("hbase.master.info.port", -1);
        conf.setInt("hbase.regionserver.info.port", -1);
        new LocalHBaseCluster(conf, 1).startup();

        var connection = ConnectionFactory.createConnection(conf);
        var name = TableName.valueOf("words");
        var family = ColumnFamilyDescriptorBuilder.of("counts");
        connection.getAdmin().createTable(TableDescriptorBuilder.newBuilder(name).setColumnFamily(family).build());
        for (var input = new Scanner(System.in); input.hasNextLine(); input.nextLine()) {
            var line = new StringBuilder("=");
            for (Result row : connection.getTable(name).getScanner(new Scan())) {
                line.append(" " + Bytes.toString(row.getRow()) + ":" + Bytes.toLong(row.value()));
            }
            System.out.println(line);
        }
    }
}
