//! A real Kubernetes control plane on loopback. `node.py` stands in for its nodes.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    harness::live::eventually,
    support::{Finished, free_port},
};

/// Its user `admin` may do anything, and `guest` nothing. Both work in the namespace `load`.
pub struct Cluster {
    pub folder: TempDir,
    programs: PathBuf,
    server: String,
    processes: Vec<Child>,
}

fn install() -> PathBuf {
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join("kubernetes-1.34");
    if !home.join("bin/kube-apiserver").exists() {
        let mut install = Command::new("micromamba");
        install.args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel=conda-forge",
        ]);
        install.args(["kubernetes-server=1.34", "kubernetes-client=1.34", "etcd"]);
        assert!(install.arg("--prefix").arg(&home).status().unwrap().success());
    }
    home.join("bin")
}

impl Cluster {
    pub async fn start() -> Self {
        let programs = install();
        let [port, store, peer] = [(); 3].map(|()| free_port());
        let (folder, server) = (TempDir::new().unwrap(), format!("https://127.0.0.1:{port}"));
        let mut cluster = Self { folder, programs, server, processes: Vec::new() };
        cluster.write_files();
        let [store, peer] = [store, peer].map(|port| format!("http://127.0.0.1:{port}"));
        cluster.spawn(&format!(
            "etcd --listen-client-urls={store} --advertise-client-urls={store} \
             --listen-peer-urls={peer}"
        ));
        cluster.spawn(&format!(
            "kube-apiserver --etcd-servers={store} --cert-dir=certs --secure-port={port} \
             --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
             --service-account-key-file=public.pem --service-account-signing-key-file=key.pem \
             --service-account-issuer=test --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-cluster-ip-range=10.96.0.0/24 --disable-admission-plugins=ServiceAccount"
        ));
        let is_ready = async || cluster.try_kubectl("get --raw /readyz").code == Some(0);
        eventually("the API server is ready", is_ready).await;
        cluster.spawn(
            "kube-controller-manager --kubeconfig=admin --leader-elect=false --secure-port=0 \
             --controllers=job,garbagecollector,ttl-after-finished",
        );
        cluster.kubectl("create namespace load");
        cluster.kubectl("label namespace load pod-security.kubernetes.io/enforce=restricted");
        cluster
    }

    fn write_files(&self) {
        let write =
            |name: &str, text: &str| fs::write(self.folder.path().join(name), text).unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        write("key.pem", &key.serialize_pem());
        write("public.pem", &key.public_key_pem());
        write("tokens.csv", "admin,admin,1,system:masters\nguest,guest,2\n");
        for user in ["admin", "guest"] {
            let server =
                json!({ "server": self.server, "certificate-authority": "certs/apiserver.crt" });
            let context = json!({ "cluster": "test", "user": user, "namespace": "load" });
            let config = json!({
                "current-context": "test",
                "clusters": [{ "name": "test", "cluster": server }],
                "users": [{ "name": user, "user": { "token": user } }],
                "contexts": [{ "name": "test", "context": context }],
            });
            write(user, &config.to_string());
        }
        write("kubectl", &format!("#!/usr/bin/env python3\n{}", include_str!("node.py")));
        fs::set_permissions(self.folder.path().join("kubectl"), PermissionsExt::from_mode(0o755))
            .unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(self.programs.join(words.next().unwrap()));
        command.args(words).current_dir(&self.folder).env("HOME", self.folder.path());
        command
    }

    fn spawn(&mut self, line: &str) {
        let child = self.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        self.processes.push(child.unwrap());
    }

    fn try_kubectl(&self, line: &str) -> Finished {
        Finished::of(&mut self.command(&format!("kubectl --kubeconfig=admin {line}")))
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> Finished {
        self.try_kubectl(line).exits(0)
    }

    /// The namespace's Jobs and Secrets.
    pub fn objects(&self) -> Vec<Value> {
        self.kubectl("get jobs,secrets --output=json").json()["items"].as_array().unwrap().clone()
    }

    /// Has ackcheck meet this cluster, as this user.
    pub fn lead(&self, command: &mut Command, user: &str) {
        let folder = self.folder.path();
        let path = format!("{}:{}", folder.display(), env::var("PATH").unwrap());
        command.env("PATH", path).env("KUBECONFIG", folder.join(user)).env("KUBECACHEDIR", folder);
        command.env("NODE_FOLDER", folder).env("NODE_SERVER", &self.server);
        command.env("NODE_KUBECTL", self.programs.join("kubectl"));
        command.env("NODE_PROGRAM", env!("CARGO_BIN_EXE_ackcheck"));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for process in &mut self.processes {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}
