use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use super::{
    assert_limited,
    host::{Container, Host},
    items, path, read, text,
};
use crate::support::{eventually, get, output_of, tool};

/// The services as Compose itself reads them, which needs no engine.
fn services() -> Value {
    let mut command = Command::new(tool("docker-compose"));
    command.arg("--file").arg(path("compose/compose.yaml")).args(["config", "--format", "json"]);
    serde_json::from_str::<Value>(&output_of(&mut command)).unwrap()["services"].take()
}

fn container(services: &Value, name: &str) -> Container {
    let (service, dockerfile) = (&services[name], read("Dockerfile"));
    let user = service["user"].as_str().or(dockerfile.lines().find_map(|line| line.strip_prefix("USER "))).unwrap();
    let (user, group) = user.split_once(':').unwrap();
    let env = service["environment"].as_object().into_iter().flatten();
    let mounted = |volume: &Value| files(Path::new(text(&volume["source"])), text(&volume["target"]).into());
    Container {
        name: name.to_owned(),
        image: text(&service["image"]).to_owned(),
        args: items(&service["command"]).map(|arg| text(arg).to_owned()).collect(),
        env: env.map(|(name, value)| (name.clone(), text(value).to_owned())).collect(),
        user: (user.parse().unwrap(), group.parse().unwrap()),
        files: items(&service["volumes"]).flat_map(mounted).collect(),
        shared: Vec::new(),
    }
}

fn files(source: &Path, target: PathBuf) -> Vec<(PathBuf, String)> {
    match fs::read_dir(source) {
        Ok(folder) => folder.flatten().flat_map(|file| files(&file.path(), target.join(file.file_name()))).collect(),
        Err(_) => vec![(target, fs::read_to_string(source).unwrap())],
    }
}

#[tokio::test]
async fn the_demo_refuses_the_sixth_request() {
    let (host, services) = (Host::new(), services());
    let build = &services["sluicegate"]["build"];
    assert!(Path::new(text(&build["context"])).join(text(&build["dockerfile"])).is_file());

    let redis = host.redis("").await;
    let _application = host.application(&container(&services, "app").args).await;
    let sluicegate = host.run(&container(&services, "sluicegate"));
    let healthy = async || get(&host.url(8080, "/healthcheck"), &[]).await.is_ok_and(|reply| reply.status == 200);
    sluicegate.wait_until("health", healthy).await;
    let envoy = host.run(&container(&services, "envoy"));
    let port = services["envoy"]["ports"][0]["target"].as_u64().unwrap() as u16;
    envoy.wait_until("Envoy to listen", async || host.is_open(port).await).await;

    let refusal = assert_limited(&host.url(port, "/"), &[], 5).await;
    assert_eq!(refusal.header("x-ratelimit-limit"), Some("5, 5;w=60"));
    assert_eq!(redis.keys("*remote_address*").len(), 1);
    eventually("the refusal in the log", async || sluicegate.logged("refused") > 0).await;
}
