//! One suite for each interface, run against every implementation.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, future::join_all};
use mayflow_io::{
    bus::{Bus, InProcess, Nats, Topic, Transport},
    fs::{FileSystem, UploadOptions, locate},
    store::{Created, Store},
};
use mayflow_protocol::{ErrorKind, Location, job_id, message::Message};
use mayflow_tests::{cluster::start_nats, process::until, sandbox::Sandbox};

#[test]
fn local_files_keep_the_contract() {
    let sandbox = Sandbox::default();
    sandbox.runtime.block_on(file_system_contract(sandbox.storage.clone(), sandbox.locate("files")));
}

#[test]
fn s3_keeps_the_contract() {
    let sandbox = Sandbox::default();
    sandbox.runtime.block_on(file_system_contract(sandbox.storage.clone(), sandbox.locate(&sandbox.s3("files"))));
}

#[test]
fn the_simulators_stores_keep_the_contract() {
    Sandbox::default().runtime.block_on(async {
        for fs in mayflow_tests::sim::file_systems() {
            file_system_contract(fs, locate("s3://sim/files").unwrap()).await;
        }
    });
}

async fn file_system_contract(fs: Arc<dyn FileSystem>, root: Location) {
    reads_are_pinned(&*fs, root.join("pinned")).await;
    a_replace_needs_the_version(&*fs, root.join("swapped")).await;
    listings_are_exact(&*fs, &root).await;
    a_create_has_one_winner(Store::new(fs.clone(), root.join("store"))).await;
    uploads_are_invisible_until_complete(&*fs, &root).await;
    an_upload_keeps_its_parts_in_order(&*fs, &root).await;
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

async fn a_replace_needs_the_version(fs: &dyn FileSystem, file: Location) {
    fs.put(&file, "first".into()).await.unwrap();
    let etag = fs.head(&file).await.unwrap().unwrap().etag;
    fs.replace(&file, "second".into(), &etag).await.unwrap();
    assert_eq!(fs.replace(&file, "third".into(), &etag).await.unwrap_err().kind(), ErrorKind::Changed);
    assert_eq!(fs.get(&file).await.unwrap(), "second");
    fs.delete(&file).await.unwrap();
}

async fn listings_are_exact(fs: &dyn FileSystem, root: &Location) {
    let logs = root.join("logs");
    let names = ["a b+c", "a%20", "deep/er/x", "log#1", "é"];
    for file in names.map(|name| logs.join(name)).into_iter().chain([root.join("logs-old/x")]) {
        fs.put(&file, Bytes::new()).await.unwrap();
    }
    let list =
        async |after| fs.list(&logs, after).await.unwrap().into_iter().map(|file| file.location).collect::<Vec<_>>();
    let all = names.map(|name| logs.join(name));
    let second = logs.join(names[1]);
    assert_eq!(list(None).await, all);
    assert_eq!(list(Some(&second)).await, all[2..]);
    let children = fs.children(&logs).await.unwrap().unwrap();
    assert_eq!((children.files.len(), children.folders), (4, vec![logs.join("deep")]));
    fs.delete_folder(&logs).await.unwrap();
    assert_eq!(fs.children(&logs).await.unwrap(), None);
    assert_eq!(fs.list(root, None).await.unwrap().len(), 1);
}

async fn a_create_has_one_winner(store: Store) {
    store.verify_conditions().await.unwrap();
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

async fn an_upload_keeps_its_parts_in_order(fs: &dyn FileSystem, root: &Location) {
    let file = root.join("large");
    let options = UploadOptions { writes_behind: true, ..UploadOptions::staged_at(root.join("staged/large")) };
    let mut upload = fs.begin_upload(&file, options).await.unwrap();
    let mut parts: Vec<_> = (0..4).map(|number| vec![number; upload.part_bytes()]).collect();
    parts.push(b"end".into());
    for part in &parts {
        assert!(upload.append(part.clone()).await.unwrap().is_empty());
    }
    let pending = upload.finish(true).await.unwrap();
    fs.complete(&pending).await.unwrap();
    let content = fs.get(&file).await.unwrap();
    assert_eq!(pending.size, content.len() as u64);
    assert!(content == parts.concat());
}

async fn uploads_are_invisible_until_complete(storage: &dyn FileSystem, root: &Location) {
    let folder = root.join("uploads");
    let upload = async |name: &str| {
        let options = UploadOptions::staged_at(root.join("staged").join(name));
        let mut upload = storage.begin_upload(&folder.join(name), options).await.unwrap();
        upload.append("data".into()).await.unwrap();
        upload.finish(false).await.unwrap()
    };
    let kept = upload("kept").await;
    let dropped = upload("dropped").await;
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
