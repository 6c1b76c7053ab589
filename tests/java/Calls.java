import java.io.InputStream;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import org.apache.storm.blobstore.AtomicOutputStream;
import org.apache.storm.blobstore.ClientBlobStore;
import org.apache.storm.generated.*;
import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;

/**
 * Makes every call that this generation's Nimbus interface has. Storm's generated code checks each
 * required field of each reply, and the size of its frame.
 */
class Calls {
    // Between Storm's own daemons.
    private static final Set<String> INTERNAL = Set.of("getSupervisorAssignments",
        "sendSupervisorWorkerHeartbeat", "sendSupervisorWorkerHeartbeats", "processWorkerMetrics");

    private final Map<String, Object> conf = Utils.readStormConfig();
    private final Nimbus.Iface nimbus = NimbusClient.getConfiguredClient(conf).getClient();
    private final Map<String, Method> methods = new HashMap<>();
    private final Set<String> uncalled = new TreeSet<>();

    /** Returns the methods that it has not called. */
    String everything(String name) throws Exception {
        for (Method method : Nimbus.Iface.class.getMethods()) {
            methods.put(method.getName(), method);
            uncalled.add(method.getName());
        }
        String id = submit(name);
        read(name, id);
        steer(name, id);
        blobs(name);
        for (String internal : INTERNAL) {
            if (methods.containsKey(internal)) {
                check(failure(internal, (Object) null).getMessage().contains("does not serve"), internal);
            }
        }
        KillOptions now = new KillOptions();
        now.set_wait_secs(0);
        call("killTopologyWithOpts", name, now);
        call("killTopology", name + "-idle");
        check(failure("activate", "absent") instanceof NotAliveException, "NotAliveException");
        return uncalled.toString();
    }

    private String submit(String name) throws Exception {
        byte[] jar = Files.readAllBytes(Path.of(System.getProperty("storm.jar")));
        String location = call("beginFileUpload");
        call("uploadChunk", location, ByteBuffer.wrap(jar));
        call("finishFileUpload", location);
        String download = call("beginFileDownload", location);
        if (download == null) { // Storm 2 has kept only the second half
            check(failure("downloadChunk", "absent") != null, "an unknown download");
        } else {
            check(ByteBuffer.wrap(jar).equals(call("downloadChunk", download)), "the download");
        }
        String json = "{\"test.folder\": \"" + System.getProperty("user.dir") + "\"}";
        call("submitTopologyWithOpts", name + "-idle", location, json, Topologies.shell(),
            new SubmitOptions(TopologyInitialStatus.INACTIVE));
        call("submitTopology", name, location, json, Topologies.shell());
        check(failure("submitTopology", name, location, json, Topologies.shell()) instanceof AlreadyAliveException,
            "AlreadyAliveException");
        check(!this.<Boolean>call("isTopologyNameAllowed", name), "a name in use");
        return this.<ClusterSummary>call("getClusterInfo").get_topologies().stream()
            .filter(each -> each.get_name().equals(name)).findAny().get().get_id();
    }

    private void read(String name, String id) throws Exception {
        while (!Long.valueOf(40).equals(this.<TopologyPageInfo>call("getTopologyPageInfo", id, ":all-time", true)
            .get_id_to_spout_agg_stats().get("spout").get_common_stats().get_acked())) {
            Thread.sleep(20);
        }
        check(this.<TopologyInfo>call("getTopologyInfo", id).get_executors_size() == 2, "executors");
        check(this.<NimbusSummary>call("getLeader").is_isLeader(), "the leader");
        check(this.<String>call("getTopologyConf", id).contains(id), "the topology's conf");
        check(this.<String>call("getNimbusConf").contains("nimbus.thrift.port"), "Nimbus's conf");
        check(this.<StormTopology>call("getTopology", id).get_bolts().containsKey("sink"), "the topology");
        check(this.<StormTopology>call("getUserTopology", id).get_spouts_size() == 1, "the user's topology");
        check(this.<TopologyHistoryInfo>call("getTopologyHistory", "").get_topo_ids().contains(id), "history");
        for (String component : List.of("spout", "sink")) {
            ComponentPageInfo page = call("getComponentPageInfo", id, component, "600", false);
            check(page.get_exec_stats_size() == 1, "the page of " + component);
        }
        SupervisorPageInfo page = call("getSupervisorPageInfo", null, "127.0.0.1", false);
        check(page.get_supervisor_summaries_size() == 1, "the supervisor's page");
        call("getTopologyInfoWithOpts", id, new GetInfoOptions());
        call("getTopologyInfoByName", name);
        call("getTopologyInfoByNameWithOpts", name, new GetInfoOptions());
        call("getTopologySummaries");
        call("getTopologySummary", id);
        call("getTopologySummaryByName", name);
        call("getOwnerResourceSummaries", (Object) null);
    }

    private void steer(String name, String id) throws Exception {
        call("deactivate", name);
        check(this.<TopologyInfo>call("getTopologyInfo", id).get_status().equals("INACTIVE"), "status");
        call("activate", name);
        LogLevel level = new LogLevel(LogLevelAction.UPDATE);
        level.set_target_log_level("WARN");
        LogConfig levels = new LogConfig();
        levels.put_to_named_logger_level("ROOT", level);
        call("setLogConfig", id, levels);
        check(this.<LogConfig>call("getLogConfig", id).get_named_logger_level().containsKey("ROOT"), "levels");
        call("debug", name, "spout", true, 10.0);
        call("uploadNewCredentials", name, new Credentials(Map.of("key", "value")));
        ExecutorSummary executor = this.<TopologyInfo>call("getTopologyInfo", id).get_executors().get(0);
        NodeInfo worker = new NodeInfo(executor.get_host(), Set.of((long) executor.get_port()));
        call("setWorkerProfiler", id, new ProfileRequest(worker, ProfileAction.JSTACK_DUMP));
        call("getComponentPendingProfileActions", id, "spout", ProfileAction.JSTACK_DUMP);
        RebalanceOptions options = new RebalanceOptions();
        options.put_to_num_executors("sink", 2);
        call("rebalance", name, options);
        while (this.<TopologyInfo>call("getTopologyInfo", id).get_executors_size() != 3) {
            Thread.sleep(20);
        }
    }

    private void blobs(String key) throws Exception {
        SettableBlobMeta meta = new SettableBlobMeta(List.of(new AccessControl(AccessControlType.OTHER, 7)));
        byte[] large = new byte[3 << 20]; // more than a frame holds
        new Random(1).nextBytes(large);
        ClientBlobStore store = Utils.getClientBlobStore(conf);
        try (AtomicOutputStream out = store.createBlob(key, meta)) {
            for (int start = 0; start < large.length; start += 1 << 16) {
                out.write(large, start, 1 << 16);
            }
        }
        try (InputStream in = store.getBlob(key)) {
            check(Arrays.equals(large, in.readAllBytes()), "a large blob");
        }
        store.shutdown();

        check(failure("beginCreateBlob", key, meta) instanceof KeyAlreadyExistsException, "a key in use");
        call("cancelBlobUpload", this.<String>call("beginUpdateBlob", key));
        String upload = call("beginUpdateBlob", key);
        call("uploadBlobChunk", upload, ByteBuffer.wrap(large, 0, 9));
        call("finishBlobUpload", upload);
        call("createStateInZookeeper", key);
        String download = this.<BeginDownloadResult>call("beginBlobDownload", key).get_session();
        check(ByteBuffer.wrap(large, 0, 9).equals(call("downloadBlobChunk", download)), "an updated blob");
        call("setBlobMeta", key, meta);
        check(this.<ReadableBlobMeta>call("getBlobMeta", key).get_settable().get_acl().equals(meta.get_acl()), "ACL");
        check(this.<ListBlobsResult>call("listBlobs", "").get_keys().contains(key), "the list of blobs");
        check(call("updateBlobReplication", key, 1).equals(call("getBlobReplication", key)), "replication");
        check(!Boolean.FALSE.equals(call("isRemoteBlobExists", key)), "a blob that exists");
        call("deleteBlob", key);
        check(!Boolean.TRUE.equals(call("isRemoteBlobExists", key)), "a deleted blob");
        check(failure("getBlobMeta", key) instanceof KeyNotFoundException, "KeyNotFoundException");
    }

    /** Null if this generation lacks the method. */
    @SuppressWarnings("unchecked")
    private <T> T call(String name, Object... arguments) throws Exception {
        uncalled.remove(name);
        try {
            return methods.containsKey(name) ? (T) methods.get(name).invoke(nimbus, arguments) : null;
        } catch (InvocationTargetException error) {
            throw (Exception) error.getCause();
        }
    }

    private Exception failure(String name, Object... arguments) {
        try {
            call(name, arguments);
            return null;
        } catch (Exception error) {
            return error;
        }
    }

    private static void check(boolean condition, String what) {
        if (!condition) {
            throw new AssertionError("Wrong: " + what);
        }
    }
}
