import java.util.Arrays;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.hbase.bolt.HBaseBolt;
import org.apache.storm.hbase.bolt.mapper.SimpleHBaseMapper;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;

/** Counts words in HBase. It takes the topology's name, ZooKeeper's port and the words. */
public class ToHBase {
    public static void main(String[] args) throws Exception {
        var words = Arrays.stream(args).skip(2).map(word -> new Values(word, 1L)).toList();
        var mapper = new SimpleHBaseMapper()
            .withRowKeyField("word").withColumnFamily("counts").withCounterFields(new Fields("count"));
        var builder = new TopologyBuilder();
        builder.setSpout("spout", new Probe.Spout(new Fields("word", "count"), words));
        builder.setBolt("hbase", new HBaseBolt("words", mapper).withConfigKey("hbase").withBatchSize(4), 2)
            .fieldsGrouping("spout", new Fields("word"));
        var conf = new Config();
        conf.put("hbase", Map.of("hbase.zookeeper.quorum", "127.0.0.1:" + args[1]));
        StormSubmitter.submitTopology(args[0], conf, builder.createTopology());
    }
}
