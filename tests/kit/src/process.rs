//! The programs and variables that `scripts/cluster exec` provides.

use std::{net::IpAddr, process::Stdio};

use tokio::{io::AsyncWriteExt, process::Command};

/// One of the variables that docs/local-cluster.md lists.
pub fn setting(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set. Run this under `scripts/cluster exec`, or use make"))
}

/// Where pods reach a server that this process starts.
pub fn host_ip() -> IpAddr {
    setting("CLUSTER_HOST_IP").parse().expect("CLUSTER_HOST_IP is an address")
}

/// How a program ended.
#[derive(Debug)]
pub struct Output {
    pub command: String,
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The trimmed output of a program that must have succeeded.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert!(self.success, "`{}` failed:\n{}{}", self.command, self.stdout, self.stderr);
        self.stdout.trim().to_owned()
    }

    /// All that was said by a program that must have failed.
    #[track_caller]
    pub fn failed(self) -> String {
        assert!(!self.success, "`{}` should have failed:\n{}{}", self.command, self.stdout, self.stderr);
        self.stdout + &self.stderr
    }
}

/// Runs a program to its end, with `input` on its stdin.
pub async fn run(command: &mut Command, input: &str) -> Output {
    let words = std::iter::once(command.as_std().get_program()).chain(command.as_std().get_args());
    let shown = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot start `{shown}`: {error}"));
    let mut stdin = child.stdin.take().expect("stdin is piped");
    // A program that ends without reading says why in its output.
    let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
    let ended = tokio::time::timeout(crate::PATIENCE, futures::future::join(feed, child.wait_with_output())).await;
    let output = ended.unwrap_or_else(|_| panic!("`{shown}` did not end")).1.expect("the output can be read");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output {
        command: shown,
        success: output.status.success(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

pub async fn kubectl(namespace: &str, arguments: &[&str]) -> Output {
    run(Command::new("kubectl").args(["--namespace", namespace]).args(arguments), "").await
}

/// Makes a panic read like any other error, for the programs that people run.
pub fn plain_panics() {
    std::panic::set_hook(Box::new(|panic| eprintln!("error: {}", panic.payload_as_str().unwrap_or("unknown"))));
}
