//! One suite for each interface, run against every implementation.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, future::join_all};
use mayflow_io::{
    bus::{Bus, InProcess, Nats, Topic, Transport},
    fs::{FileSystem, locate},
    store::{Created, Store},
};
use mayflow_protocol::{ErrorKind, Location, file::PendingUpload, job_id, message::Message};
use mayflow_tests::{cluster::start_nats, process::until, sandbox::Sandbox};

#[test]
fn local_files_keep_the_contract() {
    let sandbox = Sandbox::default();
    sandbox.runtime.block_on(file_system_contract(&sandbox, sandbox.locate("files")));
}

#[test]
fn s3_keeps_the_contract() {
    let sandbox = Sandbox::default();
    sandbox.runtime.block_on(file_system_contract(&sandbox, sandbox.locate(&sandbox.s3("files"))));
}

async fn file_system_contract(sandbox: &Sandbox, root: Location) {
    reads_are_pinned(&*sandbox.storage, root.join("pinned")).await;
    listings_are_exact(&*sandbox.storage, &root).await;
    a_create_has_one_winner(Store::new(sandbox.storage.clone(), root.join("store"))).await;
    uploads_are_invisible_until_complete(sandbox, root.join("uploads")).await;
}

async fn reads_are_pinned(fs: &dyn FileSystem, file: Location) {
    assert_eq!(fs.get(&file).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(fs.head(&file).await.unwrap(), None);
    fs.put(&file, "0123456789".into()).await.unwrap();
    let etag = fs.head(&file).await.unwrap().unwrap().etag;
    assert_eq!(fs.get_range(&file, 2..5, Some(&etag)).await.unwrap(), "234");
    assert_eq!(fs.get_range(&file, 8..12, None).await.unwrap_err().kind(), ErrorKind::Corrupt);
    fs.put(&file, "9876543210".into()).await.unwrap();
    assert_eq!(fs.get_range(&file, 2..5, Some(&etag)).await.unwrap_err().kind(), ErrorKind::Changed);
    for _ in 0..2 {
        fs.delete(&file).await.unwrap();
    }
    assert_eq!(fs.head(&file).await.unwrap(), None);
}

async fn listings_are_exact(fs: &dyn FileSystem, root: &Location) {
    let (logs, names) = (root.join("logs"), ["a b+c", "a%20", "deep/er/x", "log#1", "é"]);
    for file in names.map(|name| logs.join(name)).into_iter().chain([root.join("logs-old/x")]) {
        fs.put(&file, Bytes::new()).await.unwrap();
    }
    let list =
        async |after| fs.list(&logs, after).await.unwrap().into_iter().map(|file| file.location).collect::<Vec<_>>();
    let (all, second) = (names.map(|name| logs.join(name)), logs.join(names[1]));
    assert_eq!(list(None).await, all);
    assert_eq!(list(Some(&second)).await, all[2..]);
    let children = fs.children(&logs).await.unwrap().unwrap();
    assert_eq!((children.files.len(), children.folders), (4, vec![logs.join("deep")]));
    fs.delete_folder(&logs).await.unwrap();
    assert_eq!(fs.children(&logs).await.unwrap(), None);
    assert_eq!(fs.list(root, None).await.unwrap().len(), 1);
}

async fn a_create_has_one_winner(store: Store) {
    store.verify_create_only().await.unwrap();
    for race in 0..10 {
        let file = store.layout.root().join(race);
        let results = join_all((0..8u8).map(|writer| store.create(&file, vec![writer].into()))).await;
        let winner = store.fs.get(&file).await.unwrap();
        for (writer, result) in (0..).zip(results) {
            assert_eq!(
                result.unwrap(),
                if winner == [writer][..] { Created::Ours } else { Created::Theirs(winner.clone()) }
            );
        }
        assert_eq!(store.create(&file, winner).await.unwrap(), Created::Ours);
    }
}

async fn uploads_are_invisible_until_complete(sandbox: &Sandbox, folder: Location) {
    let storage = &sandbox.storage;
    let upload = async |name: &str| {
        let file = folder.join(name);
        if file.as_s3().is_none() {
            let staged = sandbox.locate(name);
            storage.put(&staged, "data".into()).await.unwrap();
            return PendingUpload { location: file, id: staged.to_string(), parts: Vec::new(), size: 4 };
        }
        let upload = storage.s3().begin_upload(&file).await.unwrap();
        PendingUpload {
            parts: vec![storage.s3().put_part(&file, &upload.id, 0, "data".into()).await.unwrap()],
            size: 4,
            ..upload
        }
    };
    let (kept, dropped) = (upload("kept").await, upload("dropped").await);
    assert_eq!(storage.list(&folder, None).await.unwrap(), []);
    for _ in 0..2 {
        storage.complete_once(&kept).await.unwrap();
        storage.abort(&dropped).await.unwrap();
    }
    storage.abort(&kept).await.unwrap();
    assert_eq!(storage.get(&kept.location).await.unwrap(), "data");
    assert_eq!(storage.complete_once(&dropped).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn the_in_process_bus_keeps_the_contract() {
    Sandbox::default().runtime.block_on(bus_contract(Arc::new(InProcess::default())));
}

#[test]
fn nats_keeps_the_contract() {
    let sandbox = Sandbox::default();
    let (_server, port) = start_nats(&sandbox, "-1", &[]);
    let nats =
        sandbox.runtime.block_on(Nats::connect(&format!("nats://127.0.0.1:{port}"), &Default::default())).unwrap();
    until("a connection", || nats.is_connected());
    sandbox.runtime.block_on(bus_contract(Arc::new(nats)));
}

async fn bus_contract(transport: Arc<dyn Transport>) {
    let [ours, theirs] = ["s3://a", "s3://b"].map(|store| Bus::new(transport.clone(), &locate(store).unwrap()));
    let [job, other_job] = [1, 2].map(|number| job_id(0, number));
    ours.send(&Message::Probe { replica: 0 });
    let mut listeners =
        [ours.listen(&[Topic::Job(job), Topic::Probes]).await.unwrap(), ours.listen(&[Topic::Probes]).await.unwrap()];
    theirs.send(&Message::Probe { replica: 0 });
    ours.send(&Message::Finished(other_job));
    (1..=100).for_each(|replica| ours.send(&Message::Probe { replica }));
    let heard = async {
        for listener in &mut listeners {
            for replica in 1..=100 {
                assert_eq!(listener.next().await, Some(Message::Probe { replica }));
            }
        }
        ours.send(&Message::Finished(job));
        assert_eq!(listeners[0].next().await, Some(Message::Finished(job)));
    };
    tokio::time::timeout(Duration::from_secs(60), heard).await.unwrap();
}
