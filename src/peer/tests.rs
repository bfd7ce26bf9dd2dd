use std::time::Duration;

use tokio::net::TcpListener;

use super::*;
use crate::types::Address;

const PATIENCE: Duration = Duration::from_secs(60);

/// Echoes every number but 0, which it answers late. It takes one connection at a time.
async fn echo(cluster: ClusterId) -> Address {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let welcome = Welcome { cluster: Some(cluster), voter: 1.into(), founders: BTreeSet::new() };
    tokio::spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            let mut connection = Connection::new(Box::new(stream));
            connection.greet::<Hello>(&welcome).await.unwrap();
            while let Ok(number) = connection.receive::<u32>().await {
                if number == 0 {
                    connection.ended().await;
                }
                let _ = connection.send(&number).await;
            }
        }
    });
    Address { host: "127.0.0.1".to_owned(), port }
}

fn client(address: &Address, cluster: ClusterId, purpose: Purpose) -> Client {
    let (node, incarnation) = (NodeId(2), Incarnation::random());
    let hello = Hello { cluster: Some(cluster), node, incarnation, purpose };
    Client::new(address.clone(), Caller { hello, security: ClientSecurity::PLAINTEXT })
}

#[tokio::test]
async fn a_late_reply_is_never_taken_for_the_next_calls() {
    let cluster = ClusterId::random();
    let mut client = client(&echo(cluster).await, cluster, Purpose::Raft(1.into()));
    assert_eq!(client.call::<u32>(&7u32, PATIENCE).await.unwrap(), 7);
    let late = client.call::<u32>(&0u32, Duration::from_millis(1)).await;
    assert!(matches!(late, Err(PeerError::TimedOut)));
    assert_eq!(client.call::<u32>(&8u32, PATIENCE).await.unwrap(), 8);
}

#[tokio::test]
async fn nothing_is_asked_of_another_cluster_or_of_another_voter_at_the_address() {
    let cluster = ClusterId::random();
    let address = echo(cluster).await;
    let mut foreign = client(&address, ClusterId::random(), Purpose::Control);
    let refused = foreign.call::<u32>(&7u32, PATIENCE).await;
    assert!(matches!(refused, Err(PeerError::OtherCluster(theirs)) if theirs == cluster));
    let mut mistaken = client(&address, cluster, Purpose::Raft(3.into()));
    assert!(matches!(mistaken.call::<u32>(&7u32, PATIENCE).await, Err(PeerError::OtherVoter)));
}

#[tokio::test]
async fn both_sides_go_on_in_the_newest_version_that_they_share() {
    use tokio::io::AsyncWriteExt;
    let (next, after) = (*VERSIONS.end() as u8 + 1, *VERSIONS.end() as u8 + 2);
    let cases: [(u8, &[u8], _); _] =
        [(1, &[], Some(1)), (1, &[after, 9], Some(*VERSIONS.end())), (next, &[after], None)];
    for (oldest, ending, agreed) in cases {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let ours = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut theirs, _) = listener.accept().await.unwrap();
        let opening = [0, oldest, 0, 0, 0, 1 + ending.len() as u8, 7];
        theirs.write_all(&[b"ringroad", &opening[..], ending].concat()).await.unwrap();
        let mut connection = Connection::new(Box::new(ours));
        let greeting = connection.greet::<u8>(&()).await.ok();
        assert_eq!(greeting.map(|it| (it, connection.version)), agreed.map(|it| (7, it)));
    }
}
