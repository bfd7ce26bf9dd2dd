use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::LocalSet;

use super::Budget;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn a_full_pool_admits_only_small_requests_and_whoever_filled_it() {
    let test = async {
        let budget = Budget::new(4 * MIB);
        let [filler, early, late, small] = [(); 4].map(|()| budget.open_account());
        let first = filler.try_hold(2 * MIB).unwrap();
        assert!(early.hold(2 * MIB).now_or_never().is_none());
        assert!(late.hold(2 * MIB).now_or_never().is_none());
        assert!(small.try_hold(4096).is_some());
        let second = filler.try_hold(MIB).expect("it may finish its frame");
        filler.note_admission();
        assert!(filler.try_hold(MIB).is_none());

        drop((first, second));
        assert!(early.try_hold(2 * MIB).is_none());
        drop(late.try_hold(2 * MIB).expect("the latest stranger goes first"));
        assert!(early.try_hold(2 * MIB).is_some());
    };
    LocalSet::new().run_until(test).await;
}

#[tokio::test]
async fn strangers_cannot_crowd_out_a_client_and_are_evicted_once_stalled() {
    let test = async {
        let budget = Budget::new(4 * MIB);
        let [client, modest, stranger] = [(); 3].map(|()| budget.open_account());
        let request = client.try_hold(MIB / 2).unwrap();
        client.note_answer();
        drop(request);
        let _held = (modest.try_hold(MIB / 8).unwrap(), stranger.try_hold(2 * MIB).unwrap());
        let _request = client.try_hold(MIB).unwrap();
        tokio::time::timeout(Duration::from_secs(60), stranger.evicted()).await.unwrap();
        assert!(client.evicted().now_or_never().is_none());
        assert!(modest.evicted().now_or_never().is_none());
    };
    LocalSet::new().run_until(test).await;
}
