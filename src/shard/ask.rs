//! Puts one question to each of a request's partitions, with one message for each owning core.

use std::cell::RefCell;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use tokio::sync::oneshot;

use super::core::Core;
use super::{Replica, Shard};
use crate::types::{CoreId, PartitionId};

pub type Answer<A> = Result<A, ResponseError>;

/// A question or an answer, and its place in the request.
type Numbered<T> = Vec<(usize, T)>;

/// The questions of one request. The answers come back in the same order.
pub struct Asks<Q, A> {
    answers: Vec<Answer<A>>,
    by_core: Vec<(CoreId, Numbered<(PartitionId, Q)>)>,
}

impl<Q, A> Default for Asks<Q, A> {
    fn default() -> Self {
        Self { answers: Vec::new(), by_core: Vec::new() }
    }
}

impl<Q: Send + 'static, A: Send + 'static> Asks<Q, A> {
    /// An error in `target` becomes the answer.
    pub fn push(&mut self, target: Answer<(CoreId, PartitionId)>, question: Q) {
        let (core, partition) = match target {
            Ok(target) => target,
            Err(error) => return self.refuse(error),
        };
        let numbered = (self.answers.len(), (partition, question));
        match self.by_core.iter_mut().find(|(owner, _)| *owner == core) {
            Some((_, questions)) => questions.push(numbered),
            None => self.by_core.push((core, vec![numbered])),
        }
        // This stands if the replica closes before it answers.
        self.refuse(ResponseError::NotLeaderOrFollower);
    }

    pub fn refuse(&mut self, error: ResponseError) {
        self.answers.push(Err(error));
    }

    /// Sends at once, so that each partition sees a connection's requests in their order.
    pub fn send<Serve>(
        self,
        shard: &Shard,
        serve: Serve,
    ) -> impl Future<Output = Vec<Answer<A>>> + use<Q, A, Serve>
    where
        Serve: Fn(&Rc<Replica>, Q, Slot<A>) + Clone + Send + 'static,
    {
        let home = shard.core.post.here;
        let send = |(core, questions)| {
            let (reply, replied) = oneshot::channel();
            let serve = serve.clone();
            if core == home {
                shard.serve(questions, home, reply, serve);
            } else {
                shard
                    .core
                    .post
                    .mailboxes
                    .send(core, move |owner| owner.serve(questions, home, reply, serve));
            }
            replied
        };
        let replies: Vec<_> = self.by_core.into_iter().map(send).collect();
        let mut answers = self.answers;
        async move {
            for replied in replies {
                for (number, answer) in replied.await.unwrap_or_default() {
                    answers[number] = answer;
                }
            }
            answers
        }
    }
}

impl Shard {
    fn serve<Q, A: Send + 'static>(
        &self,
        questions: Numbered<(PartitionId, Q)>,
        home: CoreId,
        reply: oneshot::Sender<Numbered<Answer<A>>>,
        serve: impl Fn(&Rc<Replica>, Q, Slot<A>),
    ) {
        let answers = RefCell::new(Vec::with_capacity(questions.len()));
        let gather =
            Rc::new(Gather { answers, reply: Some(reply), home, core: Rc::clone(&self.core) });
        for (number, (partition, question)) in questions {
            let slot = Slot { gather: Rc::clone(&gather), number };
            match self.replica(partition) {
                Ok(replica) => serve(&replica, question, slot),
                Err(error) => slot.fill(Err(error)),
            }
        }
    }
}

/// Where a replica puts its answer, now or later.
pub struct Slot<A: Send + 'static> {
    gather: Rc<Gather<A>>,
    number: usize,
}

impl<A: Send + 'static> Slot<A> {
    pub fn fill(self, answer: Answer<A>) {
        self.gather.answers.borrow_mut().push((self.number, answer));
    }
}

/// One core's answers to one request. They go home when the last slot is gone.
struct Gather<A: Send + 'static> {
    answers: RefCell<Numbered<Answer<A>>>,
    reply: Option<oneshot::Sender<Numbered<Answer<A>>>>,
    home: CoreId,
    core: Rc<Core>,
}

impl<A: Send + 'static> Drop for Gather<A> {
    fn drop(&mut self) {
        if let Some(reply) = self.reply.take() {
            let answers = self.answers.take();
            // The connection may have closed meanwhile.
            self.core.post.wake_on(self.home, move || drop(reply.send(answers)));
        }
    }
}
