//! A decision, in the words of Kafka's authorizer log.

use std::fmt::{self, Write};

use super::{Rule, Subject};
use crate::metadata::{Operation, ResourceType};

/// Of a name in a line. No topic's is longer.
const SHOWN_CHARS_MAX: usize = 256;

pub struct AuditLine<'a> {
    pub subject: &'a Subject,
    pub operation: Operation,
    pub resource: ResourceType,
    pub name: &'a str,
    pub request: &'a str,
    pub rule: Rule<'a>,
}

impl fmt::Display for AuditLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { subject, operation, resource, name, request, rule } = self;
        let (principal, host, name) = (Shown(&subject.principal), subject.host, Shown(name));
        let outcome = if rule.allows() { "Allowed" } else { "Denied" };
        write!(
            f,
            "Principal = {principal} is {outcome} operation = {operation} from host = {host} on \
             resource = {resource:?}:LITERAL:{name} for request = {request} with \
             resourceRefCount = 1 based on rule "
        )?;
        let Rule::Acl(acl) = rule else { return write!(f, "{rule:?}") };
        write!(
            f,
            "MatchingAcl(acl=StandardAcl[resourceType={}, resourceName={}, patternType={}, \
             principal={}, host={}, operation={}, permissionType={}])",
            acl.resource,
            Shown(&acl.name),
            acl.pattern,
            Shown(&acl.principal),
            Shown(&acl.host),
            acl.operation,
            acl.permission
        )
    }
}

/// A peer's text, which must not be able to end the line or fill the log.
struct Shown<'a>(&'a str);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut chars = self.0.chars();
        for c in chars.by_ref().take(SHOWN_CHARS_MAX) {
            match c {
                ' '..='~' => f.write_char(c)?,
                _ => write!(f, "{}", c.escape_debug())?,
            }
        }
        chars.next().map_or(Ok(()), |_| f.write_str("..."))
    }
}
