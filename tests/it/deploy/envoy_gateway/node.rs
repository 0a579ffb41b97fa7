//! What a scheduler, a kubelet and a cluster's DNS do: runs each pod, reports its state, and gives Services names.

use std::{collections::HashMap, path::PathBuf, process::Command, sync::Arc, thread, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{container::Container, network::HOST};
use crate::{
    deploy::{api_server::ApiServer, items, text},
    support::{Signal, output_of, tool},
};

/// Works until it is dropped.
pub struct Node(Arc<Kubelet>);

struct Kubelet {
    server: Arc<ApiServer>,
    images: Vec<(&'static str, PathBuf)>,
    containers: Mutex<HashMap<String, Arc<Container>>>,
}

impl Node {
    /// `images` has parts of images' names, and the program for each. A pod with any other image stays pending.
    pub fn start(server: Arc<ApiServer>, images: Vec<(&'static str, PathBuf)>) -> Self {
        server.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}}).to_string());
        let kubelet = Arc::new(Kubelet { server, images, containers: Mutex::default() });
        let weak = Arc::downgrade(&kubelet);
        thread::spawn(move || {
            while weak.upgrade().map(|kubelet| kubelet.sync()).is_some() {
                thread::sleep(Duration::from_millis(500));
            }
        });
        Self(kubelet)
    }

    /// The container of a ready pod whose name starts so.
    pub fn ready(&self, prefix: &str) -> Option<Arc<Container>> {
        let pods = self.0.server.get("pods --all-namespaces");
        let pod = items(&pods["items"]).find(|pod| is_ready(pod) && name(pod).starts_with(prefix))?;
        self.0.containers.lock().get(name(pod)).cloned()
    }
}

/// The containers end on the test's thread, so that they show their logs if it has failed.
impl Drop for Node {
    fn drop(&mut self) {
        self.0.containers.lock().clear();
    }
}

impl Kubelet {
    fn sync(&self) {
        let objects = self.server.get("pods,services --all-namespaces");
        let (pods, services): (Vec<_>, Vec<_>) = items(&objects["items"]).partition(|it| it["kind"] == "Pod");
        let hosts = hosts(&pods, &services);
        for pod in pods {
            let container = self.containers.lock().get(name(pod)).cloned();
            match container {
                Some(container) => {
                    container.set_hosts(&hosts);
                    self.tend(pod, &container);
                }
                None if pod["status"]["phase"] == "Pending" && !is_deleted(pod) => self.run(pod, &hosts),
                None => {}
            }
        }
    }

    fn run(&self, pod: &Value, hosts: &str) {
        let image = text(&pod["spec"]["containers"][0]["image"]);
        let Some((_, program)) = self.images.iter().find(|(part, _)| image.contains(part)) else { return };
        let metadata = json!({"name": name(pod), "namespace": pod["metadata"]["namespace"]});
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": "node"}});
        self.server.create(binding.to_string());
        let container = Container::start(&self.server, pod, program, hosts);
        self.containers.lock().insert(name(pod).to_owned(), Arc::new(container));
    }

    fn tend(&self, pod: &Value, container: &Container) {
        let this = format!("pod {} --namespace={}", name(pod), text(&pod["metadata"]["namespace"]));
        let report = |status: Value| {
            let mut patch = self.server.command(&format!("kubectl patch {this} --subresource=status --type=merge"));
            output_of(patch.arg(format!("--patch={}", json!({"status": status}))));
        };
        match (container.process.exit_status(), is_deleted(pod)) {
            (None, true) => container.process.signal(Signal::TERM),
            (None, false) if !is_ready(pod) && passes_probe(pod, container) => report(json!({
                "phase": "Running",
                "podIP": container.address,
                "podIPs": [{"ip": container.address}],
                "conditions": [{"type": "Ready", "status": "True"}],
            })),
            (None, false) => {}
            (Some(_), true) => {
                drop(self.server.kubectl(&format!("delete {this} --force --ignore-not-found --wait=false")))
            }
            (Some(status), false) => {
                assert!(status.success(), "{this}: {status}\n{}", container.process.log());
                if pod["status"]["phase"] != "Succeeded" {
                    report(json!({"phase": "Succeeded"}));
                }
            }
        }
    }
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn is_deleted(pod: &Value) -> bool {
    pod["metadata"].get("deletionTimestamp").is_some()
}

fn is_ready(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && !is_deleted(pod)
}

/// A Job has no probe, and never passes.
fn passes_probe(pod: &Value, container: &Container) -> bool {
    pod["spec"]["containers"][0]["readinessProbe"].get("httpGet").is_some_and(|probe| {
        let url = format!("http://{}:{}{}", container.address, probe["port"], text(&probe["path"]));
        let mut curl = Command::new(tool("curl"));
        curl.env_clear().args(["--fail", "--max-time", "1", &url]).output().unwrap().status.success()
    })
}

/// A Service's names lead straight to its ready pods. Redis runs beside the test.
fn hosts(pods: &[&Value], services: &[&Value]) -> String {
    let mut hosts = format!("127.0.0.1 localhost\n{HOST} redis\n");
    for service in services {
        let Some(selector) = service["spec"]["selector"].as_object() else { continue };
        let selected = |pod: &Value| selector.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value);
        let full = format!("{}.{}.svc.cluster.local", name(service), text(&service["metadata"]["namespace"]));
        for pod in pods.iter().filter(|pod| is_ready(pod) && selected(pod)) {
            hosts += &format!("{} {} {full} {full}.\n", text(&pod["status"]["podIP"]), name(service));
        }
    }
    hosts
}
