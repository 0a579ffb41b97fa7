//! What reloading costs the server.

use std::{fs, os::unix::fs::symlink, time::Duration};

use super::{loads, rules};
use crate::support::Server;

fn bytes_read(server: &Server) -> usize {
    let figures = fs::read_to_string(format!("/proc/{}/io", server.pid())).unwrap();
    figures.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok()).unwrap()
}

#[tokio::test]
async fn reloading_a_tiny_file_takes_a_few_milliseconds_of_cpu() {
    const RELOADS: u32 = 5;
    let server = Server::with_rules(&rules("test", 1)).start().await;
    let before = server.cpu_time();
    for reload in 1..=RELOADS {
        server.replace_rules(&rules("test", 1 + reload));
        server.wait_until("the reload", async || server.logged("loaded the rules") > reload as usize).await;
    }
    let each = (server.cpu_time() - before) / RELOADS;
    assert!(each < Duration::from_millis(15), "{each:?}");
}

#[tokio::test]
async fn nothing_is_read_again_while_a_file_stays_unreadable() {
    let builder = Server::builder();
    let folder = builder.folder().join("rules");
    fs::create_dir(&folder).unwrap();
    let large = rules("test", 1) + &"# padding\n".repeat(100_000);
    fs::write(folder.join("a"), &large).unwrap();
    let server = builder.env("RULES", &folder).start().await;
    symlink("../missing", folder.join("b")).unwrap();
    server.wait_for_log("a change was refused").await;

    // Long enough for ten looks at the files. A busy machine makes fewer, which cannot fail the test.
    let before = bytes_read(&server);
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert!(bytes_read(&server) - before < large.len());

    fs::write(folder.join("../missing"), rules("other", 1)).unwrap();
    server.wait_until("the good load", async || loads(&server).await == [2.0, 1.0]).await;
}
