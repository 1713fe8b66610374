//! Version 2 of the stored ledger, as Protocol Buffers messages. The fields of a `Stored…` message
//! mean what those in `model` do; the model uses the other messages as they are.
//!
//! Files on users' disks hold these tags, so they never change. A new field takes a new tag, which
//! earlier readers skip. Anything that those would misread needs a new version, and a fixture in
//! `fixtures/summaries`.

use prost::Message;

#[derive(Message)]
pub struct StoredLedger {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<StoredEntry>,
    #[prost(message, repeated, tag = "2")]
    pub signatures: Vec<StoredSignature>,
    #[prost(message, repeated, tag = "3")]
    pub costs: Vec<Cost>,
    #[prost(sint64, optional, tag = "4")]
    pub step_ns: Option<i64>,
    #[prost(float, tag = "5")]
    pub host_share: f32,
    #[prost(sint64, tag = "6")]
    pub mpi_ns: i64,
    #[prost(sint64, optional, tag = "7")]
    pub zero_ns: Option<i64>,
    #[prost(message, optional, tag = "8")]
    pub final_state: Option<StoredFinalState>,
    #[prost(message, repeated, tag = "9")]
    pub groups: Vec<Group>,
}

#[derive(Message)]
pub struct StoredEntry {
    #[prost(message, repeated, tag = "1")]
    pub calls: Vec<NumberedCall>,
    #[prost(sint64, tag = "2")]
    pub start: i64,
    #[prost(sint64, tag = "3")]
    pub duration: i64,
    #[prost(uint32, tag = "4")]
    pub state: u32,
    #[prost(uint32, optional, tag = "5")]
    pub depends_on: Option<u32>,
    #[prost(sint64, tag = "6")]
    pub own_ns: i64,
    #[prost(message, optional, tag = "7")]
    pub follows: Option<Timed>,
    #[prost(sint64, tag = "8")]
    pub idle_ns: i64,
    #[prost(sint64, tag = "9")]
    pub work_ns: i64,
    #[prost(fixed32, tag = "10")]
    pub work: u32,
    #[prost(message, repeated, tag = "11")]
    pub costs: Vec<Timed>,
    #[prost(sint64, tag = "12")]
    pub exposed_ns: i64,
}

/// An index into the ledger's `signatures`, and how many calls came before in its communicator.
#[derive(Clone, Copy, Message)]
pub struct NumberedCall {
    #[prost(uint32, tag = "1")]
    pub signature: u32,
    #[prost(uint64, optional, tag = "2")]
    pub sequence: Option<u64>,
}

/// An index into one of the ledger's lists, and a time.
#[derive(Clone, Copy, Message)]
pub struct Timed {
    #[prost(uint32, tag = "1")]
    pub index: u32,
    #[prost(sint64, tag = "2")]
    pub ns: i64,
}

#[derive(Message)]
pub struct StoredSignature {
    #[prost(string, tag = "1")]
    pub function: String,
    #[prost(fixed64, optional, tag = "2")]
    pub communicator: Option<u64>,
    #[prost(uint32, optional, tag = "3")]
    pub member: Option<u32>,
    #[prost(uint32, optional, tag = "4")]
    pub size: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub peer: Option<u32>,
    #[prost(uint64, optional, tag = "6")]
    pub bytes: Option<u64>,
    #[prost(string, optional, tag = "7")]
    pub datatype: Option<String>,
    #[prost(string, optional, tag = "8")]
    pub site: Option<String>,
    #[prost(bool, tag = "9")]
    pub is_inferred: bool,
}

/// Something that a rank spends its own time on.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Cost {
    /// The name of a `Cause`, which may be one of a later release. Absent for the GPU's work.
    #[prost(string, optional, tag = "1")]
    pub cause: Option<String>,
    /// The host's reason, or the name of that work.
    #[prost(string, optional, tag = "2")]
    pub detail: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub site: Option<String>,
}

#[derive(Message)]
pub struct StoredFinalState {
    #[prost(uint32, tag = "1")]
    pub end: u32,
    #[prost(string, optional, tag = "2")]
    pub call: Option<String>,
    #[prost(uint32, tag = "3")]
    pub waits_for: u32,
    #[prost(string, optional, tag = "4")]
    pub site: Option<String>,
    #[prost(bool, tag = "5")]
    pub is_earlier: bool,
    #[prost(sint64, tag = "6")]
    pub last_seen: i64,
}

/// One of NCCL's communicators that the rank is in. The fields are those of a `Membership`.
#[derive(Clone, Copy, Message)]
pub struct Group {
    #[prost(fixed64, tag = "1")]
    pub communicator: u64,
    #[prost(uint32, optional, tag = "2")]
    pub size: Option<u32>,
    #[prost(uint32, optional, tag = "3")]
    pub member: Option<u32>,
    #[prost(fixed64, optional, tag = "4")]
    pub parent: Option<u64>,
    #[prost(sint32, optional, tag = "5")]
    pub key: Option<i32>,
}
