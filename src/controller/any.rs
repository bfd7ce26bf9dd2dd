//! Every command as one type, in which it waits in a queue or travels to the active controller.

use serde::{Deserialize, Serialize};

use super::*;

macro_rules! commands {
    ($($command:ident,)*) => {
        #[derive(Debug, Serialize, Deserialize)]
        pub enum AnyCommand {
            $($command($command),)*
        }

        impl AnyCommand {
            /// The command's outcome, in `postcard`.
            pub fn decide(self, draft: &mut Draft) -> Vec<u8> {
                let outcome = match self {
                    $(Self::$command(command) => postcard::to_stdvec(&command.decide(draft)),)*
                };
                outcome.expect("an outcome is plain data")
            }
        }

        $(impl From<$command> for AnyCommand {
            fn from(command: $command) -> Self {
                Self::$command(command)
            }
        })*
    };
}

// Peers know a command by its place in this list, so a new one goes last.
commands! {
    RegisterBroker,
    FenceBroker,
    StopBroker,
    ApplyReports,
    AllocateProducerIds,
    CreateTopics,
    DeleteTopics,
    CreatePartitions,
    AlterSettings,
    ElectLeaders,
    RebalanceLeaders,
    ReassignPartitions,
    UnregisterBroker,
    ShiftReplicas,
    CreateAcls,
    DeleteAcls,
    AlterScram,
    SeedScram,
    AlterQuotas,
    RenewReplicas,
}

impl AnyCommand {
    /// The first version of the peer protocol whose nodes can read the records that it writes.
    pub fn read_from(&self) -> u16 {
        match self {
            Self::CreateAcls(_)
            | Self::AlterScram(_)
            | Self::SeedScram(_)
            | Self::AlterQuotas(_) => 2,
            _ => 1,
        }
    }

    /// Whether partitions may be unwritable until it is committed.
    pub fn is_urgent(&self) -> bool {
        use AnyCommand as Any;
        matches!(
            self,
            Any::RegisterBroker(_)
                | Any::FenceBroker(_)
                | Any::StopBroker(_)
                | Any::ApplyReports(_)
        )
    }
}
