//! What the kubelet does with a Deployment's pod, on a [`Host`].

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{
    host::{Container, Host},
    items, of_kind, text,
};
use crate::support::{Process, get};

pub struct Pod<'a> {
    host: &'a Host,
    objects: &'a [Value],
    pub spec: &'a Value,
}

impl<'a> Pod<'a> {
    /// `objects` has the Deployment, and the ConfigMaps and Secrets that it mounts.
    pub fn new(host: &'a Host, objects: &'a [Value]) -> Self {
        Self { host, objects, spec: &of_kind(objects, "Deployment")["spec"]["template"]["spec"] }
    }

    /// Starts a container, and waits for its startup probe alone.
    pub async fn start(&self, name: &str) -> Process {
        let process = self.host.run(&self.container(name));
        process.wait_until("the startup probe", async || self.passes(name, "startupProbe").await).await;
        process
    }

    /// Starts a container, and waits until it is ready.
    pub async fn start_ready(&self, name: &str) -> Process {
        let process = self.start(name).await;
        process.wait_until("the readiness probe", async || self.passes(name, "readinessProbe").await).await;
        assert!(self.passes(name, "livenessProbe").await);
        process
    }

    /// A probe that is not there passes.
    pub async fn passes(&self, name: &str, probe: &str) -> bool {
        let probe = &self.declared(name)[probe];
        if let Some(http) = probe.get("httpGet") {
            let url = self.host.url(self.port(name, &http["port"]), text(&http["path"]));
            return get(&url, &[]).await.is_ok_and(|reply| reply.status == 200);
        }
        probe.is_null() || self.host.is_open(self.port(name, &probe["tcpSocket"]["port"])).await
    }

    /// The container's port behind a port of the Service.
    pub fn behind_service(&self, name: &str, port: u16) -> u16 {
        let service = &of_kind(self.objects, "Service")["spec"];
        let labels = &of_kind(self.objects, "Deployment")["spec"]["template"]["metadata"]["labels"];
        assert!(service["selector"].as_object().unwrap().iter().all(|(key, value)| labels[key] == *value));
        self.port(name, &items(&service["ports"]).find(|it| it["port"] == port).unwrap()["targetPort"])
    }

    pub fn container(&self, name: &str) -> Container {
        let declared = self.declared(name);
        let id = |key| {
            let contexts = [&declared["securityContext"], &self.spec["securityContext"]];
            contexts.iter().find_map(|context| context.get(key)?.as_u64()).unwrap() as u32
        };
        let mut container = Container {
            name: name.to_owned(),
            image: text(&declared["image"]).to_owned(),
            args: items(&declared["command"]).chain(items(&declared["args"])).map(|it| text(it).to_owned()).collect(),
            env: items(&declared["env"]).map(|it| (text(&it["name"]).into(), text(&it["value"]).into())).collect(),
            user: (id("runAsUser"), id("runAsGroup")),
            ..Container::default()
        };
        for mount in items(&declared["volumeMounts"]) {
            let volume = items(&self.spec["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
            let folder = Path::new(text(&mount["mountPath"]));
            if volume.get("emptyDir").is_some() {
                container.shared.push((folder.to_owned(), text(&volume["name"]).to_owned()));
            } else {
                container.files.extend(self.files(volume, folder));
            }
        }
        container
    }

    fn files(&self, volume: &Value, folder: &Path) -> Vec<(PathBuf, String)> {
        let named = |kind: &str, name: &Value| {
            self.objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == *name).unwrap()
        };
        if let Some(secret) = volume.get("secret") {
            let data = &named("Secret", &secret["secretName"])["stringData"];
            let file = |item: &Value| (folder.join(text(&item["path"])), text(&data[text(&item["key"])]).to_owned());
            return items(&secret["items"]).map(file).collect();
        }
        let data = named("ConfigMap", &volume["configMap"]["name"])["data"].as_object().unwrap();
        data.iter().map(|(key, content)| (folder.join(key), text(content).to_owned())).collect()
    }

    fn declared(&self, name: &str) -> &Value {
        items(&self.spec["initContainers"])
            .chain(items(&self.spec["containers"]))
            .find(|it| it["name"] == name)
            .unwrap()
    }

    /// A port given by its number or its name.
    fn port(&self, name: &str, port: &Value) -> u16 {
        let named = items(&self.declared(name)["ports"]).find(|it| it["name"] == *port);
        named.map_or(port, |named| &named["containerPort"]).as_u64().unwrap() as u16
    }
}
