//! Reloading files and the overlay.

use std::{cell::Cell, fs, os::unix::fs::symlink, path::Path, time::Duration};

use super::{limit, loads, rules, wait_for_limit};
use crate::support::{Request, Server, clear_of_window_edge};

/// Points `link` at `target` in one step.
fn relink(target: &str, link: &Path) {
    let draft = link.with_file_name("..link");
    symlink(target, &draft).unwrap();
    fs::rename(draft, link).unwrap();
}

fn write(path: impl AsRef<Path>, text: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[tokio::test]
async fn a_config_map_swap_keeps_counters_and_drops_no_call() {
    clear_of_window_edge(Duration::from_secs(3_600), Duration::from_secs(30)).await;
    let builder = Server::builder();
    let (root, mount) = (builder.folder().to_owned(), builder.folder().join("limits/config"));
    write(mount.join("..1/a.yaml"), rules("test", 3));
    relink("..1", &mount.join("..data"));
    relink("..data/a.yaml", &mount.join("a.yaml"));
    let server = builder.env("RUNTIME_ROOT", root).env("RUNTIME_SUBDIRECTORY", "limits").start().await;
    let client = server.client();
    assert_eq!(client.passes("user=a", 30).await, 3);

    let swapped = Cell::new(false);
    let swap = async {
        write(mount.join("..2/a.yaml"), rules("test", 8));
        relink("..2", &mount.join("..data"));
        fs::remove_dir_all(mount.join("..1")).unwrap();
        wait_for_limit(&server, Some(8)).await;
        swapped.set(true);
    };
    let calls = async {
        while !swapped.get() {
            assert!(client.call("user=b").await.statuses[0].current_limit.is_some());
        }
    };
    tokio::join!(swap, calls);
    assert_eq!(client.passes("user=a", 6).await, 5);
    assert_eq!(loads(&server).await, [2.0, 0.0]);
}

#[tokio::test]
async fn a_relinked_root_applies() {
    let builder = Server::builder();
    let (folder, root) = (builder.folder().to_owned(), builder.folder().join("current"));
    write(folder.join("v1/config/a"), rules("test", 1));
    write(folder.join("v2/config/a"), rules("test", 2));
    relink("v1", &root);
    let server = builder.env("RUNTIME_ROOT", &root).start().await;
    assert_eq!(limit(&server).await, Some(1));
    relink("v2", &root);
    wait_for_limit(&server, Some(2)).await;
}

#[tokio::test]
async fn an_edit_a_rename_a_deletion_and_a_new_file_each_apply() {
    let builder = Server::builder();
    let folder = builder.folder().join("rules");
    write(folder.join("a"), rules("test", 1));
    let server = builder.env("RULES", &folder).start().await;

    // The same size and modification time, as `cp -p` can leave.
    let modified = fs::metadata(folder.join("a")).unwrap().modified().unwrap();
    write(folder.join("a"), rules("test", 2));
    fs::File::options().write(true).open(folder.join("a")).unwrap().set_modified(modified).unwrap();
    wait_for_limit(&server, Some(2)).await;

    write(folder.join("a.tmp"), rules("test", 3));
    fs::rename(folder.join("a.tmp"), folder.join("a")).unwrap();
    wait_for_limit(&server, Some(3)).await;
    fs::remove_file(folder.join("a")).unwrap();
    wait_for_limit(&server, None).await;
    write(folder.join("team/b"), rules("test", 4));
    wait_for_limit(&server, Some(4)).await;
}

#[tokio::test]
async fn a_bad_empty_or_missing_file_keeps_the_old_rules() {
    let server = Server::with_rules(&rules("test", 1)).start().await;
    write(server.rules_file(), &rules("test", 2)[..60]);
    server.wait_for_log("error: not valid YAML").await;
    write(server.rules_file(), "");
    server.wait_for_log("error: the file is empty").await;
    fs::remove_file(server.rules_file()).unwrap();
    server.wait_for_log("error: cannot be read").await;
    assert_eq!(limit(&server).await, Some(1));

    server.replace_rules(&rules("test", 2));
    server.wait_until("the good load", async || loads(&server).await == [2.0, 3.0]).await;
    assert_eq!((limit(&server).await, server.logged("a change was refused")), (Some(2), 3));
}

#[tokio::test]
async fn bad_rules_at_the_start_are_fatal() {
    let server = Server::with_rules("domain: test\ndescriptors:\n  - kye: a\n  - key: ''").spawn();
    assert!(!server.exited().await.success());
    assert_eq!([server.logged("rules.yaml:3: error"), server.logged("rules.yaml:4: error")], [1, 1]);
}

#[tokio::test]
async fn the_overlay_reloads_and_a_bad_one_holds_no_rules_back() {
    let builder = Server::with_rules(&rules("test", 1));
    let overlay = builder.folder().join("overlay.yaml");
    let bucket = |burst| format!("overlay: [{{domain: test, algorithm: token_bucket, burst: {burst}}}]");
    write(&overlay, bucket(5));
    let server = builder.env("RULES_OVERLAY", &overlay).start().await;
    let burst = async || server.client().remaining(Request::new("user=a").cost(0)).await;
    assert_eq!(burst().await, 5);

    write(&overlay, bucket(0));
    server.wait_for_log("overlay.yaml:1: error: burst must be").await;
    server.replace_rules(&rules("test", 2));
    wait_for_limit(&server, Some(2)).await;
    assert_eq!(burst().await, 5);

    server.replace_rules("{");
    server.wait_for_log("not valid YAML").await;
    write(&overlay, bucket(7));
    server.wait_until("the new overlay", async || burst().await == 7).await;
    assert_eq!(limit(&server).await, Some(2));
}
