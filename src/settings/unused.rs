//! The variables of envoyproxy/ratelimit that are accepted and do nothing here.

use super::spec::{Group, Reader, settings};

settings! {
    MOOT = "Not needed";
    /// Dot files are always skipped.
    RUNTIME_IGNOREDOTFILES: String;
    /// Envoy Gateway sets it, but envoyproxy/ratelimit does not read it either: see GRPC_CLIENT_TLS_CACERT.
    GRPC_SERVER_TLS_CA_CERT: String;
    /// Refunds always work.
    ENABLE_NEGATIVE_HITS: String;
    /// A key expires a second after its counter is whole again.
    EXPIRATION_JITTER_MAX_SECONDS: String;
    /// Refusals are remembered by default: see REMEMBER_REFUSALS.
    LOCAL_CACHE_SIZE_IN_BYTES: String;
    /// Each thread has one connection to each node.
    REDIS_POOL_SIZE: String;
    /// There is no pool.
    REDIS_POOL_ON_EMPTY_BEHAVIOR: String;
    /// Calls are batched without waiting.
    REDIS_PIPELINE_WINDOW: String;
    /// Batches size themselves.
    REDIS_PIPELINE_LIMIT: String;
    /// Nodes are always asked in parallel.
    REDIS_CLUSTER_PIPELINE_PARALLELISM: String;
    /// As REDIS_POOL_SIZE.
    REDIS_PERSECOND_POOL_SIZE: String;
    /// As REDIS_POOL_ON_EMPTY_BEHAVIOR.
    REDIS_PERSECOND_POOL_ON_EMPTY_BEHAVIOR: String;
    /// As REDIS_PIPELINE_WINDOW.
    REDIS_PERSECOND_PIPELINE_WINDOW: String;
    /// As REDIS_PIPELINE_LIMIT.
    REDIS_PERSECOND_PIPELINE_LIMIT: String;
    /// As REDIS_CLUSTER_PIPELINE_PARALLELISM.
    REDIS_PERSECOND_CLUSTER_PIPELINE_PARALLELISM: String;
    /// A connection to a node that says READONLY is always closed, and dialled again.
    REDIS_CLOSE_CONNECTION_ON_READONLY_ERROR: String;
    /// Only for REDIS_AWS_IAM_AUTH, which is refused.
    REDIS_AWS_IAM_CACHE_NAME: String;
    /// Only for REDIS_AWS_IAM_AUTH, which is refused.
    REDIS_AWS_IAM_USER_ID: String;
    /// Only for REDIS_AWS_IAM_AUTH, which is refused.
    REDIS_AWS_IAM_SERVERLESS: String;
    /// Only for REDIS_AWS_IAM_AUTH, which is refused.
    REDIS_AWS_IAM_REGION: String;
    /// As REDIS_AWS_IAM_CACHE_NAME.
    REDIS_PERSECOND_AWS_IAM_CACHE_NAME: String;
    /// As REDIS_AWS_IAM_USER_ID.
    REDIS_PERSECOND_AWS_IAM_USER_ID: String;
    /// As REDIS_AWS_IAM_SERVERLESS.
    REDIS_PERSECOND_AWS_IAM_SERVERLESS: String;
    /// As REDIS_AWS_IAM_REGION.
    REDIS_PERSECOND_AWS_IAM_REGION: String;
    /// A node that is down is tried about twice a second.
    REDIS_STARTUP_INITIAL_INTERVAL: String;
    /// As REDIS_STARTUP_INITIAL_INTERVAL.
    REDIS_STARTUP_MAX_INTERVAL: String;
}

settings! {
    LACKING = "Not supported";
    /// DogStatsD metrics keep their dotted names; the agent's dogstatsd_mapper_profiles can rename them.
    USE_DOG_STATSD_MOGRIFIERS: String;
    /// memcached is not supported.
    MEMCACHE_HOST_PORT: String;
    /// memcached is not supported.
    MEMCACHE_SRV: String;
    /// memcached is not supported.
    MEMCACHE_SRV_REFRESH: String;
    /// memcached is not supported.
    MEMCACHE_MAX_IDLE_CONNS: String;
    /// memcached is not supported.
    MEMCACHE_TLS: String;
    /// memcached is not supported.
    MEMCACHE_TLS_CACERT: String;
    /// memcached is not supported.
    MEMCACHE_TLS_CLIENT_CERT: String;
    /// memcached is not supported.
    MEMCACHE_TLS_CLIENT_KEY: String;
    /// memcached is not supported.
    MEMCACHE_TLS_SKIP_HOSTNAME_VERIFICATION: String;
}

/// Whether a group is one of these two, which the help leaves out.
pub fn contains(group: &Group) -> bool {
    [MOOT.title, LACKING.title].contains(&group.title)
}

/// Warns of each variable that asks for something missing, and returns those that are merely not needed.
pub fn read(reader: &mut Reader) -> Vec<&'static str> {
    for spec in LACKING.specs {
        if reader.has(spec) {
            reader.warnings.push(format!("{} is ignored. {}", spec.name, spec.help));
        }
    }
    MOOT.specs.iter().filter(|spec| reader.has(spec)).map(|spec| spec.name).collect()
}
