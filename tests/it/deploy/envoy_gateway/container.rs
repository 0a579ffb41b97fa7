//! Runs a pod's first container as its spec has it: with its own address, root folder, user, variables and files.
//! Only the image is replaced, by one program.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

use super::network::{self, HOST};
use crate::{
    deploy::{api_server::ApiServer, items, text},
    support::{Process, output_of, tool},
};

/// The mounts are made in a namespace of the container's own, so removing its root never reaches through them.
const ENTER: &str = r#"
root=$1 program=$2 place=$3 user=$4 && shift 4
for folder in /dev /proc /sys /lib /lib64 /usr/lib /usr/lib64; do
  if [ -e $folder ]; then mkdir -p "$root$folder" && mount --rbind $folder "$root$folder"; fi
done
mount -t tmpfs shm "$root/dev/shm"
chown "$user" /proc/$$/fd/1 # The log, which Envoy opens again as /dev/stdout.
mount --bind "$program" "$root$place"
exec chroot --userspec="$user" "$root" "$place" "$@"
"#;

pub struct Container {
    pub process: Process,
    pub address: String,
    root: TempDir,
}

impl Container {
    pub fn start(server: &ApiServer, pod: &Value, program: &Path, hosts: &str) -> Self {
        let spec = &pod["spec"]["containers"][0];
        let root = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap();
        for mount in items(&spec["volumeMounts"]) {
            let volume = items(&pod["spec"]["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
            let folder = inside(&root, text(&mount["mountPath"]));
            fs::create_dir_all(&folder).unwrap();
            if volume.get("emptyDir").is_some() {
                fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
            }
            files(server, pod, volume).iter().for_each(|(name, text)| write(&folder.join(name), text));
        }

        let mut env = vec![
            ("KUBERNETES_SERVICE_HOST".to_owned(), HOST.to_owned()),
            ("KUBERNETES_SERVICE_PORT".to_owned(), server.port.to_string()),
        ];
        env.extend(items(&spec["env"]).map(|it| (text(&it["name"]).to_owned(), variable(server, pod, it))));
        let expand =
            |word| env.iter().fold(text(word).to_owned(), |it, (name, to)| it.replace(&format!("$({name})"), to));
        let name = spec["command"][0].as_str().map_or(program, Path::new).file_name().unwrap();
        let place = format!("/bin/{}", name.display());
        write(&inside(&root, &place), "");
        write(&inside(&root, "/etc/hosts"), hosts);
        write(&inside(&root, "/etc/resolv.conf"), "nameserver 127.0.0.1\n");

        let user = ["runAsUser", "runAsGroup"].map(|id| spec["securityContext"][id].as_u64().unwrap().to_string());
        let (address, namespace) = network::add_pod();
        let mut command = Command::new(tool("nsenter"));
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").envs(env.clone());
        command.arg(format!("--net={namespace}")).args(["unshare", "--mount", "sh", "-ec", ENTER, "sh"]);
        command.args([root.path(), program]).args([place, user.join(":")]);
        command.args(items(&spec["command"]).skip(1).chain(items(&spec["args"])).map(expand));
        Self { process: Process::spawn(command), address, root }
    }

    pub fn set_hosts(&self, hosts: &str) {
        let draft = inside(&self.root, "/etc/hosts.new");
        write(&draft, hosts);
        fs::rename(draft, inside(&self.root, "/etc/hosts")).unwrap();
    }
}

fn inside(root: &TempDir, path: &str) -> PathBuf {
    root.path().join(path.trim_start_matches('/'))
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn variable(server: &ApiServer, pod: &Value, variable: &Value) -> String {
    let source = &variable["valueFrom"];
    if let Some(secret) = source.get("secretKeyRef") {
        return secret_value(server, pod, text(&secret["name"]), text(&secret["key"]));
    }
    let field = source["fieldRef"]["fieldPath"].as_str().map(|path| format!("/{}", path.replace('.', "/")));
    let value = field.map_or(Some(&variable["value"]), |pointer| pod.pointer(&pointer));
    value.and_then(Value::as_str).unwrap_or_default().to_owned()
}

/// Each file's name and text.
fn files(server: &ApiServer, pod: &Value, volume: &Value) -> Vec<(String, String)> {
    let namespace = text(&pod["metadata"]["namespace"]);
    let data = |kind, name| {
        let object = server.get(&format!("{kind} {name} --namespace={namespace}"));
        object["data"].as_object().unwrap().clone().into_iter()
    };
    if let Some(name) = volume["secret"]["secretName"].as_str() {
        data("secret", name).map(|(key, _)| (key.clone(), secret_value(server, pod, name, &key))).collect()
    } else if let Some(name) = volume["configMap"]["name"].as_str() {
        data("configmap", name).map(|(key, value)| (key, text(&value).to_owned())).collect()
    } else if text(&volume["name"]).starts_with("kube-api-access") {
        let ca = fs::read_to_string(&server.authority.cert).unwrap();
        vec![("token".into(), server.token.clone()), ("ca.crt".into(), ca), ("namespace".into(), namespace.into())]
    } else {
        Vec::new()
    }
}

fn secret_value(server: &ApiServer, pod: &Value, name: &str, key: &str) -> String {
    let namespace = text(&pod["metadata"]["namespace"]);
    let mut get = server.command(&format!("kubectl get secret {name} --namespace={namespace}"));
    output_of(get.arg(format!("--output=go-template={{{{index .data {key:?} | base64decode}}}}")))
}
