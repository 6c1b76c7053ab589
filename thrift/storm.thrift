// Apache Storm's client-facing Thrift interface, as one superset for clients from 0.9 to 3.0.
// No field id was ever reused, so what later versions removed can stand beside what they added.

// ---- Topologies

struct ShellComponent {
  1: optional string execution_command;
  2: optional string script;
}

union JavaObjectArg {
  1: i32 int_arg;
  2: i64 long_arg;
  3: string string_arg;
  4: bool bool_arg;
  5: binary binary_arg;
  6: double double_arg;
}

struct JavaObject {
  1: required string full_class_name;
  2: required list<JavaObjectArg> args_list;
}

union ComponentObject {
  1: binary serialized_java;
  2: ShellComponent shell;
  3: JavaObject java_object;
}

struct GlobalStreamId {
  1: required string componentId;
  2: required string streamId;
}

struct NullStruct {}

union Grouping {
  1: list<string> fields;
  2: NullStruct shuffle;
  3: NullStruct all;
  4: NullStruct none;
  5: NullStruct direct;
  6: JavaObject custom_object;
  7: binary custom_serialized;
  8: NullStruct local_or_shuffle;
}

struct StreamInfo {
  1: required list<string> output_fields;
  2: required bool direct;
}

struct ComponentCommon {
  1: required map<GlobalStreamId, Grouping> inputs;
  2: required map<string, StreamInfo> streams;
  3: optional i32 parallelism_hint;
  4: optional string json_conf;
}

struct SpoutSpec {
  1: required ComponentObject spout_object;
  2: required ComponentCommon common;
}

struct Bolt {
  1: required ComponentObject bolt_object;
  2: required ComponentCommon common;
}

struct StateSpoutSpec {
  1: required ComponentObject state_spout_object;
  2: required ComponentCommon common;
}

struct SharedMemory {
  1: required string name;
  2: optional double on_heap;
  3: optional double off_heap_worker;
  4: optional double off_heap_node;
}

struct StormTopology {
  1: required map<string, SpoutSpec> spouts;
  2: required map<string, Bolt> bolts;
  3: required map<string, StateSpoutSpec> state_spouts;
  4: optional list<binary> worker_hooks;
  5: optional list<string> dependency_jars;
  6: optional list<string> dependency_artifacts;
  7: optional string storm_version;
  8: optional string jdk_version;
  9: optional map<string, set<string>> component_to_shared_memory;
  10: optional map<string, SharedMemory> shared_memory;
}

// ---- Exceptions

exception AlreadyAliveException {
  1: required string msg;
}

exception AuthorizationException {
  1: required string msg;
}

exception IllegalStateException {
  1: required string msg;
}

exception InvalidTopologyException {
  1: required string msg;
}

exception KeyAlreadyExistsException {
  1: required string msg;
}

exception KeyNotFoundException {
  1: required string msg;
}

exception NotAliveException {
  1: required string msg;
}

// ---- Options

enum TopologyInitialStatus {
  ACTIVE = 1,
  INACTIVE = 2,
}

struct Credentials {
  1: required map<string, string> creds;
  2: optional string topoOwner;
}

struct SubmitOptions {
  1: required TopologyInitialStatus initial_status;
  2: optional Credentials creds;
}

struct KillOptions {
  1: optional i32 wait_secs;
}

struct RebalanceOptions {
  1: optional i32 wait_secs;
  2: optional i32 num_workers;
  3: optional map<string, i32> num_executors;
  4: optional map<string, map<string, double>> topology_resources_overrides;
  5: optional string topology_conf_overrides;
  6: optional string principal;
}

enum NumErrorsChoice {
  ALL = 0,
  NONE = 1,
  ONE = 2,
}

struct GetInfoOptions {
  1: optional NumErrorsChoice num_err_choice;
}

struct DebugOptions {
  1: optional bool enable;
  2: optional double samplingpct;
}

enum LogLevelAction {
  UNCHANGED = 1,
  UPDATE = 2,
  REMOVE = 3,
}

struct LogLevel {
  1: required LogLevelAction action;
  2: optional string target_log_level;
  3: optional i32 reset_log_level_timeout_secs;
  4: optional i64 reset_log_level_timeout_epoch;
  5: optional string reset_log_level;
}

struct LogConfig {
  2: optional map<string, LogLevel> named_logger_level;
}

struct NodeInfo {
  1: required string node;
  2: required set<i64> port;
}

enum ProfileAction {
  JPROFILE_STOP = 0,
  JPROFILE_START = 1,
  JPROFILE_DUMP = 2,
  JMAP_DUMP = 3,
  JSTACK_DUMP = 4,
  JVM_RESTART = 5,
}

struct ProfileRequest {
  1: required NodeInfo nodeInfo;
  2: required ProfileAction action;
  3: optional i64 time_stamp;
}

// ---- Summaries and statistics

struct SupervisorSummary {
  1: required string host;
  2: required i32 uptime_secs;
  3: required i32 num_workers;
  4: required i32 num_used_workers;
  5: required string supervisor_id;
  6: optional string version;
  7: optional map<string, double> total_resources;
  8: optional double used_mem;
  9: optional double used_cpu;
  10: optional double fragmented_mem;
  11: optional double fragmented_cpu;
  12: optional bool blacklisted;
  13: optional map<string, double> used_generic_resources;
  1001: optional string squall_version;
}

// Squall's own, like the fields from 1001 on. Storm's clients skip them.
struct CheckpointSummary {
  1: optional string state_namespace;
  2: optional i64 checkpoint; // the last that was committed
  3: optional double checkpoint_secs; // that it took
  4: optional i64 dead_letters; // that are stored
  5: optional i64 open_windows;
  6: optional i64 done; // of the sources' input, in their own units
  7: optional i64 total;
  8: optional string problem; // why the stream waits
}

struct TopologySummary {
  1: required string id;
  2: required string name;
  3: required i32 num_tasks;
  4: required i32 num_executors;
  5: required i32 num_workers;
  6: required i32 uptime_secs;
  7: required string status;
  8: optional string storm_version;
  9: optional string topology_version;
  513: optional string sched_status;
  514: optional string owner;
  515: optional i32 replication_count;
  521: optional double requested_memonheap;
  522: optional double requested_memoffheap;
  523: optional double requested_cpu;
  524: optional double assigned_memonheap;
  525: optional double assigned_memoffheap;
  526: optional double assigned_cpu;
  527: optional map<string, double> requested_generic_resources;
  528: optional map<string, double> assigned_generic_resources;
  1001: optional string guarantee;
  1002: optional list<string> weakened_by;
  1003: optional CheckpointSummary checkpoints;
}

struct NimbusSummary {
  1: required string host;
  2: required i32 port;
  3: required i32 uptime_secs;
  4: required bool isLeader;
  5: required string version;
  6: optional i32 tlsPort;
}

struct ClusterSummary {
  1: required list<SupervisorSummary> supervisors;
  2: required i32 nimbus_uptime_secs; // removed in 2.0, but required up to 0.10
  3: required list<TopologySummary> topologies;
  4: required list<NimbusSummary> nimbuses;
}

struct ExecutorInfo {
  1: required i32 task_start;
  2: required i32 task_end;
}

struct BoltStats {
  1: required map<string, map<GlobalStreamId, i64>> acked;
  2: required map<string, map<GlobalStreamId, i64>> failed;
  3: required map<string, map<GlobalStreamId, double>> process_ms_avg;
  4: required map<string, map<GlobalStreamId, i64>> executed;
  5: required map<string, map<GlobalStreamId, double>> execute_ms_avg;
}

struct SpoutStats {
  1: required map<string, map<string, i64>> acked;
  2: required map<string, map<string, i64>> failed;
  3: required map<string, map<string, double>> complete_ms_avg;
}

union ExecutorSpecificStats {
  1: BoltStats bolt;
  2: SpoutStats spout;
}

struct ExecutorStats {
  1: required map<string, map<string, i64>> emitted;
  2: required map<string, map<string, i64>> transferred;
  3: required ExecutorSpecificStats specific;
  4: required double rate;
}

struct ExecutorSummary {
  1: required ExecutorInfo executor_info;
  2: required string component_id;
  3: required string host;
  4: required i32 port;
  5: required i32 uptime_secs;
  7: optional ExecutorStats stats;
}

struct ErrorInfo {
  1: required string error;
  2: required i32 error_time_secs;
  3: optional string host;
  4: optional i32 port;
}

struct TopologyInfo {
  1: required string id;
  2: required string name;
  3: required i32 uptime_secs;
  4: required list<ExecutorSummary> executors;
  5: required string status;
  6: required map<string, list<ErrorInfo>> errors;
  7: optional map<string, DebugOptions> component_debug;
  8: optional string storm_version;
  513: optional string sched_status;
  514: optional string owner;
  515: optional i32 replication_count;
  521: optional double requested_memonheap;
  522: optional double requested_memoffheap;
  523: optional double requested_cpu;
  524: optional double assigned_memonheap;
  525: optional double assigned_memoffheap;
  526: optional double assigned_cpu;
}

enum ComponentType {
  BOLT = 1,
  SPOUT = 2,
}

struct CommonAggregateStats {
  1: optional i32 num_executors;
  2: optional i32 num_tasks;
  3: optional i64 emitted;
  4: optional i64 transferred;
  5: optional i64 acked;
  6: optional i64 failed;
  7: optional map<string, double> resources_map;
}

struct BoltAggregateStats {
  1: optional double execute_latency_ms;
  2: optional double process_latency_ms;
  3: optional i64 executed;
  4: optional double capacity;
}

struct SpoutAggregateStats {
  1: optional double complete_latency_ms;
}

union SpecificAggregateStats {
  1: BoltAggregateStats bolt;
  2: SpoutAggregateStats spout;
}

struct ComponentAggregateStats {
  1: optional ComponentType type;
  2: optional CommonAggregateStats common_stats;
  3: optional SpecificAggregateStats specific_stats;
  4: optional ErrorInfo last_error;
}

struct TopologyStats {
  1: optional map<string, i64> window_to_emitted;
  2: optional map<string, i64> window_to_transferred;
  3: optional map<string, double> window_to_complete_latencies_ms;
  4: optional map<string, i64> window_to_acked;
  5: optional map<string, i64> window_to_failed;
}

struct WorkerSummary {
  1: optional string supervisor_id;
  2: optional string host;
  3: optional i32 port;
  4: optional string topology_id;
  5: optional string topology_name;
  6: optional i32 num_executors;
  7: optional map<string, i64> component_to_num_tasks;
  8: optional i32 time_secs;
  9: optional i32 uptime_secs;
  521: optional double requested_memonheap;
  522: optional double requested_memoffheap;
  523: optional double requested_cpu;
  524: optional double assigned_memonheap;
  525: optional double assigned_memoffheap;
  526: optional double assigned_cpu;
  527: optional string owner;
}

struct TopologyPageInfo {
  1: required string id;
  2: optional string name;
  3: optional i32 uptime_secs;
  4: optional string status;
  5: optional i32 num_tasks;
  6: optional i32 num_workers;
  7: optional i32 num_executors;
  8: optional string topology_conf;
  9: optional map<string, ComponentAggregateStats> id_to_spout_agg_stats;
  10: optional map<string, ComponentAggregateStats> id_to_bolt_agg_stats;
  11: optional string sched_status;
  12: optional TopologyStats topology_stats;
  13: optional string owner;
  14: optional DebugOptions debug_options;
  15: optional i32 replication_count;
  16: optional list<WorkerSummary> workers;
  17: optional string storm_version;
  18: optional string topology_version;
  521: optional double requested_memonheap;
  522: optional double requested_memoffheap;
  523: optional double requested_cpu;
  524: optional double assigned_memonheap;
  525: optional double assigned_memoffheap;
  526: optional double assigned_cpu;
  527: optional double requested_regular_on_heap_memory;
  528: optional double requested_shared_on_heap_memory;
  529: optional double requested_regular_off_heap_memory;
  530: optional double requested_shared_off_heap_memory;
  531: optional double assigned_regular_on_heap_memory;
  532: optional double assigned_shared_on_heap_memory;
  533: optional double assigned_regular_off_heap_memory;
  534: optional double assigned_shared_off_heap_memory;
  535: optional map<string, double> requested_generic_resources;
  536: optional map<string, double> assigned_generic_resources;
  1001: optional string guarantee;
  1002: optional list<string> weakened_by;
  1003: optional CheckpointSummary checkpoints;
}

struct ExecutorAggregateStats {
  1: optional ExecutorSummary exec_summary;
  2: optional ComponentAggregateStats stats;
}

struct ComponentPageInfo {
  1: required string component_id;
  2: required ComponentType component_type;
  3: optional string topology_id;
  4: optional string topology_name;
  5: optional i32 num_executors;
  6: optional i32 num_tasks;
  7: optional map<string, ComponentAggregateStats> window_to_stats;
  8: optional map<GlobalStreamId, ComponentAggregateStats> gsid_to_input_stats;
  9: optional map<string, ComponentAggregateStats> sid_to_output_stats;
  10: optional list<ExecutorAggregateStats> exec_stats;
  11: optional list<ErrorInfo> errors;
  12: optional string eventlog_host;
  13: optional i32 eventlog_port;
  14: optional DebugOptions debug_options;
  15: optional string topology_status;
  16: optional map<string, double> resources_map;
}

struct SupervisorPageInfo {
  1: optional list<SupervisorSummary> supervisor_summaries;
  2: optional list<WorkerSummary> worker_summaries;
}

struct OwnerResourceSummary {
  1: required string owner;
  2: optional i32 total_topologies;
  3: optional i32 total_executors;
  4: optional i32 total_workers;
  5: optional double memory_usage;
  6: optional double cpu_usage;
  7: optional double memory_guarantee;
  8: optional double cpu_guarantee;
  9: optional double memory_guarantee_remaining;
  10: optional double cpu_guarantee_remaining;
  11: optional i32 isolated_node_guarantee;
  12: optional i32 total_tasks;
  13: optional double requested_on_heap_memory;
  14: optional double requested_off_heap_memory;
  15: optional double requested_total_memory;
  16: optional double requested_cpu;
  17: optional double assigned_on_heap_memory;
  18: optional double assigned_off_heap_memory;
}

struct TopologyHistoryInfo {
  1: optional list<string> topo_ids;
}

// ---- Blobs

enum AccessControlType {
  OTHER = 1,
  USER = 2,
}

struct AccessControl {
  1: required AccessControlType type;
  2: optional string name;
  3: required i32 access;
}

struct SettableBlobMeta {
  1: required list<AccessControl> acl;
  2: optional i32 replication_factor;
}

struct ReadableBlobMeta {
  1: required SettableBlobMeta settable;
  2: required i64 version;
}

struct BeginDownloadResult {
  1: required i64 version;
  2: required string session;
  3: optional i64 data_size;
}

struct ListBlobsResult {
  1: required list<string> keys;
  2: required string session;
}

// ---- DRPC

struct DRPCRequest {
  1: required string func_args;
  2: required string request_id;
}

enum DRPCExceptionType {
  INTERNAL_ERROR = 0,
  SERVER_SHUTDOWN = 1,
  SERVER_TIMEOUT = 2,
  FAILED_REQUEST = 3,
}

exception DRPCExecutionException {
  1: required string msg;
  2: optional DRPCExceptionType type;
}

// ---- Services

service Nimbus {
  void submitTopology(
    1: string name,
    2: string uploadedJarLocation,
    3: string jsonConf,
    4: StormTopology topology
  )
    throws (1: AlreadyAliveException already_alive,
            2: InvalidTopologyException invalid_topology,
            3: AuthorizationException authorization);
  void submitTopologyWithOpts(
    1: string name,
    2: string uploadedJarLocation,
    3: string jsonConf,
    4: StormTopology topology,
    5: SubmitOptions options
  )
    throws (1: AlreadyAliveException already_alive,
            2: InvalidTopologyException invalid_topology,
            3: AuthorizationException authorization);
  void killTopology(1: string name)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  void killTopologyWithOpts(1: string name, 2: KillOptions options)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  void activate(1: string name)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  void deactivate(1: string name)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  void rebalance(1: string name, 2: RebalanceOptions options)
    throws (1: NotAliveException not_alive,
            2: InvalidTopologyException invalid_topology,
            3: AuthorizationException authorization);
  void setLogConfig(1: string name, 2: LogConfig config);
  LogConfig getLogConfig(1: string name);
  void debug(1: string name, 2: string component, 3: bool enable, 4: double samplingPercentage)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  void setWorkerProfiler(1: string id, 2: ProfileRequest profileRequest);
  list<ProfileRequest> getComponentPendingProfileActions(
    1: string id,
    2: string component_id,
    3: ProfileAction action
  );
  void uploadNewCredentials(1: string name, 2: Credentials creds)
    throws (1: NotAliveException not_alive,
            2: InvalidTopologyException invalid_topology,
            3: AuthorizationException authorization);
  string beginCreateBlob(1: string key, 2: SettableBlobMeta meta)
    throws (1: AuthorizationException authorization,
            2: KeyAlreadyExistsException key_already_exists);
  string beginUpdateBlob(1: string key)
    throws (1: AuthorizationException authorization, 2: KeyNotFoundException key_not_found);
  void uploadBlobChunk(1: string session, 2: binary chunk)
    throws (1: AuthorizationException authorization);
  void finishBlobUpload(1: string session)
    throws (1: AuthorizationException authorization);
  void cancelBlobUpload(1: string session)
    throws (1: AuthorizationException authorization);
  ReadableBlobMeta getBlobMeta(1: string key)
    throws (1: AuthorizationException authorization, 2: KeyNotFoundException key_not_found);
  void setBlobMeta(1: string key, 2: SettableBlobMeta meta)
    throws (1: AuthorizationException authorization, 2: KeyNotFoundException key_not_found);
  BeginDownloadResult beginBlobDownload(1: string key)
    throws (1: AuthorizationException authorization, 2: KeyNotFoundException key_not_found);
  binary downloadBlobChunk(1: string session)
    throws (1: AuthorizationException authorization);
  void deleteBlob(1: string key)
    throws (1: AuthorizationException authorization,
            2: KeyNotFoundException key_not_found,
            3: IllegalStateException illegal_state);
  ListBlobsResult listBlobs(1: string session);
  i32 getBlobReplication(1: string key)
    throws (1: AuthorizationException authorization, 2: KeyNotFoundException key_not_found);
  i32 updateBlobReplication(1: string key, 2: i32 replication)
    throws (1: AuthorizationException authorization, 2: KeyNotFoundException key_not_found);
  void createStateInZookeeper(1: string key);
  bool isRemoteBlobExists(1: string blobKey)
    throws (1: AuthorizationException authorization);
  string beginFileUpload()
    throws (1: AuthorizationException authorization);
  void uploadChunk(1: string location, 2: binary chunk)
    throws (1: AuthorizationException authorization);
  void finishFileUpload(1: string location)
    throws (1: AuthorizationException authorization);
  string beginFileDownload(1: string file) // removed in 2.0
    throws (1: AuthorizationException authorization);
  binary downloadChunk(1: string id)
    throws (1: AuthorizationException authorization);
  string getNimbusConf()
    throws (1: AuthorizationException authorization);
  ClusterSummary getClusterInfo()
    throws (1: AuthorizationException authorization);
  list<TopologySummary> getTopologySummaries()
    throws (1: AuthorizationException authorization);
  TopologySummary getTopologySummaryByName(1: string name)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  TopologySummary getTopologySummary(1: string id)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  NimbusSummary getLeader()
    throws (1: AuthorizationException authorization);
  bool isTopologyNameAllowed(1: string name)
    throws (1: AuthorizationException authorization);
  TopologyInfo getTopologyInfoByName(1: string name)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  TopologyInfo getTopologyInfo(1: string id)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  TopologyInfo getTopologyInfoByNameWithOpts(1: string name, 2: GetInfoOptions options)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  TopologyInfo getTopologyInfoWithOpts(1: string id, 2: GetInfoOptions options)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  TopologyPageInfo getTopologyPageInfo(1: string id, 2: string window, 3: bool is_include_sys)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  SupervisorPageInfo getSupervisorPageInfo(1: string id, 2: string host, 3: bool is_include_sys)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  ComponentPageInfo getComponentPageInfo(
    1: string topology_id,
    2: string component_id,
    3: string window,
    4: bool is_include_sys
  )
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  string getTopologyConf(1: string id)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  StormTopology getTopology(1: string id)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  StormTopology getUserTopology(1: string id)
    throws (1: NotAliveException not_alive, 2: AuthorizationException authorization);
  TopologyHistoryInfo getTopologyHistory(1: string user)
    throws (1: AuthorizationException authorization);
  list<OwnerResourceSummary> getOwnerResourceSummaries(1: string owner)
    throws (1: AuthorizationException authorization);
}

service DistributedRPC {
  string execute(1: string functionName, 2: string funcArgs)
    throws (1: DRPCExecutionException execution, 2: AuthorizationException authorization);
}

service DistributedRPCInvocations {
  void result(1: string id, 2: string result)
    throws (1: AuthorizationException authorization);
  DRPCRequest fetchRequest(1: string functionName)
    throws (1: AuthorizationException authorization);
  void failRequest(1: string id)
    throws (1: AuthorizationException authorization);
  void failRequestV2(1: string id, 2: DRPCExecutionException e)
    throws (1: AuthorizationException authorization);
}

// ---- Squall's own calls, served on Nimbus's port

struct ChangeStatus {
  1: required bool changing;
  2: optional string rollback_reason; // why the last change was undone, if it was
  3: optional list<string> starting; // the components with a task that has not started
  4: optional string crash; // the first crash of a task or worker in the current assignment
}

struct DrainStatus {
  1: required list<string> topologies; // the names of those that are still assigned to the host
  2: required list<string> problems; // why any of them cannot leave
  3: required i32 workers; // that have not exited yet
  4: required bool is_drained; // false if it has been put back
}

service Squall extends Nimbus {
  // Live figures, logs and tuples. The question and the answer are MessagePack,
  // as defined in cluster/protocol/questions.py.
  binary ask(1: binary question) throws (1: NotAliveException not_alive);
  // Drains the topology, then runs this code and conf under the same name and id.
  void updateTopology(
    1: string name,
    2: string uploadedJarLocation,
    3: string jsonConf,
    4: StormTopology topology,
    5: i32 wait_secs
  )
    throws (1: NotAliveException not_alive, 2: InvalidTopologyException invalid_topology);
  void restartTopology(1: string name, 2: string topology_conf_overrides, 3: i32 wait_secs)
    throws (1: NotAliveException not_alive, 2: InvalidTopologyException invalid_topology);
  // A rebalance that may also change the number of tasks.
  void rebalanceTasks(1: string name, 2: RebalanceOptions options, 3: map<string, i32> num_tasks)
    throws (1: NotAliveException not_alive, 2: InvalidTopologyException invalid_topology);
  ChangeStatus getChangeStatus(1: string name)
    throws (1: NotAliveException not_alive);
  // Moves the workers off a host, and gives it no more. `host` may also be a supervisor's id.
  void drainHost(1: string host, 2: i32 wait_secs);
  void undrainHost(1: string host);
  DrainStatus getDrainStatus(1: string host);
  list<string> getDrainedHosts();
}
