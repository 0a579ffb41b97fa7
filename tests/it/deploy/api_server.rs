//! A real Kubernetes API server with its etcd, and the controllers that turn workloads into pods.

use std::{fs, path::PathBuf, process::Command};

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::support::{Authority, Process, eventually, free_port, output_of, tool};

const CONTROLLERS: &str = "deployment,replicaset,job,serviceaccount,root-ca-cert-publisher,endpointslice";

pub struct ApiServer {
    pub port: u16,
    /// An administrator's.
    pub token: String,
    pub authority: Authority,
    processes: Vec<Process>,
    folder: TempDir,
}

impl ApiServer {
    /// Listens on `host` alone.
    pub async fn start(host: &str) -> Self {
        let (folder, authority) = (TempDir::new().unwrap(), Authority::generate());
        let (port, token) = (free_port(), format!("{:x}", rand::random::<u128>()));
        let mut this = Self { port, token, authority, processes: Vec::new(), folder };
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://{host}:{}", this.port),
                "certificate-authority": this.authority.cert,
            }}],
            "users": [{"name": "admin", "user": {"token": this.token}}],
        });
        fs::write(this.kubeconfig(), config.to_string()).unwrap();
        fs::write(this.folder.path().join("tokens.csv"), format!("{},admin,1,system:masters\n", this.token)).unwrap();

        let [etcd, peer] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        this.spawn(&format!(
            "etcd --data-dir=etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd} \
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        ));
        let identity = this.authority.issue(&[host]);
        let (cert, key) = (identity.cert.display(), identity.key.display());
        // Nothing is ever sent to a Service's address.
        this.spawn(&format!(
            "kube-apiserver --etcd-servers={etcd} --bind-address={host} --advertise-address={host} \
             --secure-port={port} --tls-cert-file={cert} --tls-private-key-file={key} --token-auth-file=tokens.csv \
             --authorization-mode=RBAC --service-account-issuer=test --service-account-key-file={cert} \
             --service-account-signing-key-file={key} --endpoint-reconciler-type=none \
             --service-cluster-ip-range=198.51.100.0/24"
        ));
        let ready = async || this.command("kubectl get --raw /readyz").output().unwrap().status.success();
        this.processes[1].wait_until("the API server", ready).await;
        this.spawn(&format!(
            "kube-controller-manager --kubeconfig=kubeconfig --controllers={CONTROLLERS} --leader-elect=false \
             --secure-port=0 --flex-volume-plugin-dir=plugins"
        ));
        this
    }

    fn spawn(&mut self, line: &str) {
        self.processes.push(Process::spawn(self.command(line)));
    }

    fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    /// Gives a command this server and a home of its own, and nothing of the user's.
    pub fn direct<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let path = std::env::join_paths(["helm", "kubectl", "sed"].map(|name| tool(name).parent().unwrap().to_owned()));
        command.env_clear().current_dir(&self.folder).env("HOME", self.folder.path());
        command.env("KUBECONFIG", self.kubeconfig()).env("PATH", path.unwrap())
    }

    /// A program and its arguments, between spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(tool(words.next().unwrap()));
        self.direct(&mut command).args(words);
        command
    }

    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        output_of(&mut self.command(&format!("kubectl {args}")))
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} --output=json"))).unwrap()
    }

    #[track_caller]
    pub fn create(&self, yaml: impl AsRef<[u8]>) {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, yaml).unwrap();
        output_of(self.command("kubectl create --filename").arg(file.path()));
    }

    /// Makes a namespace that refuses any pod below the Pod Security level `restricted`, and sees that it does.
    pub async fn restricted_namespace(&self, name: &str) {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        self.create(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}).to_string(),
        );
        eventually("a careless pod to be refused", async || {
            let run = self.command(&format!("kubectl --namespace={name} run careless --image=none")).output().unwrap();
            assert!(!run.status.success());
            String::from_utf8_lossy(&run.stderr).contains("violates PodSecurity")
        })
        .await;
    }
}
