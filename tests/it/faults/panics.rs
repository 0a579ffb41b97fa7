//! A task or thread that dies. No input is known to kill one, so the test program runs the server beside one that does.

use std::{env, path::Path, thread, time::Duration};

use clap::{Args, FromArgMatches};

use crate::support::{RULES, Server, Verdict};

/// Stands in for the binary. What `DYING` names panics once there is a file called `now`.
#[test]
#[ignore = "a process that the tests beside it start"]
fn doomed_server() {
    let Ok(dying) = env::var("DYING") else { return };
    thread::spawn(move || {
        while !Path::new("now").exists() {
            thread::sleep(Duration::from_millis(5));
        }
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let task = async { panic!("on purpose") };
        let _: Result<(), _> = match &*dying {
            "task" => runtime.block_on(runtime.spawn(task)),
            "connection" => runtime.block_on(runtime.spawn(sluicegate::panics::contained(task))),
            _ => panic!("on purpose"),
        };
    });
    let flags = sluicegate::settings::Args::augment_args(clap::Command::new("serve")).get_matches_from(["serve"]);
    let error = sluicegate::app::serve(FromArgMatches::from_arg_matches(&flags).unwrap()).unwrap_err();
    eprintln!("{error}");
}

async fn after_the_death_of(what: &str) -> Server {
    let server = Server::program(env::current_exe().unwrap()).rules(RULES).env("DYING", what);
    let server = server.args(&["--ignored", "--nocapture", "--exact", "faults::panics::doomed_server"]);
    let signal = server.folder().join("now");
    let server = server.start().await;
    std::fs::write(signal, "").unwrap();
    server.wait_for_log("on purpose").await;
    server
}

#[tokio::test]
async fn a_task_or_thread_that_dies_ends_the_server() {
    for what in ["task", "thread"] {
        let server = after_the_death_of(what).await;
        server.exited().await;
        assert_eq!(server.logged("a background task died"), 1);
    }
}

#[tokio::test]
async fn a_panic_in_one_clients_task_does_not() {
    let server = after_the_death_of("connection").await;
    assert_eq!(server.client().verdict("user=a").await, Verdict::Ok);
    assert_eq!(server.health().await, Some(200));
}
