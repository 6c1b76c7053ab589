import java.sql.Types;
import java.util.*;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.hdfs.bolt.HdfsBolt;
import org.apache.storm.hdfs.bolt.format.DefaultFileNameFormat;
import org.apache.storm.hdfs.bolt.format.DelimitedRecordFormat;
import org.apache.storm.hdfs.bolt.rotation.NoRotationPolicy;
import org.apache.storm.hdfs.bolt.sync.CountSyncPolicy;
import org.apache.storm.jdbc.bolt.JdbcInsertBolt;
import org.apache.storm.jdbc.bolt.JdbcLookupBolt;
import org.apache.storm.jdbc.common.Column;
import org.apache.storm.jdbc.common.HikariCPConnectionProvider;
import org.apache.storm.jdbc.mapper.SimpleJdbcLookupMapper;
import org.apache.storm.jdbc.mapper.SimpleJdbcMapper;
import org.apache.storm.kafka.bolt.KafkaBolt;
import org.apache.storm.kafka.spout.KafkaSpout;
import org.apache.storm.kafka.spout.KafkaSpoutConfig;
import org.apache.storm.redis.bolt.RedisStoreBolt;
import org.apache.storm.redis.common.config.JedisPoolConfig;
import org.apache.storm.redis.common.mapper.RedisDataTypeDescription;
import org.apache.storm.redis.common.mapper.RedisStoreMapper;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.ITuple;
import org.apache.storm.tuple.Values;

/**
 * Reads orders from Kafka, passes them through a pystorm bolt, looks up their prices by JDBC, and
 * writes them to Redis, JDBC, HDFS and Kafka.
 */
public class Connectors {
    static class Relay extends Shells.Wrapper {
        Relay() {
            super("run_relay.py");
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("key", "message"));
        }
    }

    static class PriceByKey implements RedisStoreMapper {
        private final String hash;

        PriceByKey(String hash) {
            this.hash = hash;
        }

        public RedisDataTypeDescription getDataTypeDescription() {
            return new RedisDataTypeDescription(RedisDataTypeDescription.RedisDataType.HASH, hash);
        }

        public String getKeyFromTuple(ITuple tuple) {
            return tuple.getStringByField("key");
        }

        public String getValueFromTuple(ITuple tuple) {
            return tuple.getIntegerByField("price").toString();
        }
    }

    /** The group and the topic have the topology's name. */
    static KafkaSpout<String, String> spout(String name, String broker, long commitMillis) {
        return new KafkaSpout<>(KafkaSpoutConfig.builder(broker, name)
            .setProp("group.id", name)
            .setOffsetCommitPeriodMs(commitMillis)
            .setRecordTranslator(record -> new Values(record.key(), record.value()), new Fields("key", "message"))
            .build());
    }

    /** Takes the topology's name, Kafka's address, Redis's port, and the URLs for JDBC and HDFS. */
    public static void main(String[] args) throws Exception {
        String name = args[0];
        var database = new HikariCPConnectionProvider(new HashMap<>(Map.of("jdbcUrl", args[3], "maximumPoolSize", 1)));
        var prices = new SimpleJdbcLookupMapper(
            new Fields("key", "message", "price"), List.of(new Column<>("message", Types.VARCHAR)));
        var redis = new JedisPoolConfig.Builder().setHost("127.0.0.1").setPort(Integer.parseInt(args[2])).build();
        var hdfs = new HdfsBolt().withFsUrl(args[4])
            .withFileNameFormat(new DefaultFileNameFormat().withPath("/" + name))
            .withRecordFormat(new DelimitedRecordFormat())
            .withRotationPolicy(new NoRotationPolicy())
            .withSyncPolicy(new CountSyncPolicy(7))
            .withTickTupleIntervalSeconds(1);
        var producer = new Properties();
        producer.put("bootstrap.servers", args[1]);
        producer.put("key.serializer", "org.apache.kafka.common.serialization.StringSerializer");
        producer.put("value.serializer", "org.apache.kafka.common.serialization.StringSerializer");

        var builder = new TopologyBuilder();
        // With so long a period, it commits only when it is deactivated or closed.
        builder.setSpout("orders", spout(name, args[1], 3_600_000), 2);
        builder.setBolt("relay", new Relay()).shuffleGrouping("orders");
        builder.setBolt("priced", new JdbcLookupBolt(database, "SELECT price FROM prices WHERE item = ?", prices))
            .shuffleGrouping("relay");
        builder.setBolt("redis", new RedisStoreBolt(redis, new PriceByKey(name))).shuffleGrouping("priced");
        builder.setBolt("jdbc", new JdbcInsertBolt(database, new SimpleJdbcMapper("sales", database)).withTableName("sales"))
            .shuffleGrouping("priced");
        builder.setBolt("hdfs", hdfs, 2).shuffleGrouping("priced");
        builder.setBolt("kafka", new KafkaBolt<>().withProducerProperties(producer).withTopicSelector(name + "-out"))
            .shuffleGrouping("priced");
        StormSubmitter.submitTopology(name, new Config(), builder.createTopology());
    }
}
