//! Access rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use kafka_protocol::protocol::StrBytes;
use ringroad::client::{Error, check};
use ringroad::security::{
    ANY_CODE, Acl, AclFilter, Operation, PatternType, Permission, ResourceType,
};

use super::{Admin, verdict};

/// Kafka and ringroad take ten times as many.
const RULES_PER_REQUEST: usize = 1000;

impl Admin {
    pub async fn acls(&self, filter: &AclFilter) -> Result<BTreeSet<Acl>, Error> {
        let filter = wire_filter(filter);
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(filter.resource_type_filter)
            .with_resource_name_filter(filter.resource_name_filter)
            .with_pattern_type_filter(filter.pattern_type_filter)
            .with_principal_filter(filter.principal_filter)
            .with_host_filter(filter.host_filter)
            .with_operation(filter.operation)
            .with_permission_type(filter.permission_type);
        let reply = self.retry(async || self.ask_any(&request).await).await?;
        check(reply.error_code, reply.error_message.as_deref())?;
        let rules =
            reply.resources.iter().flat_map(|it| it.acls.iter().map(move |rule| own_acl(it, rule)));
        let reason = "it has a code that this release does not know".to_owned();
        rules.collect::<Option<_>>().ok_or(Error::Garbled { what: "an ACL", reason })
    }

    pub async fn create_acls(&self, acls: &[Acl]) -> Result<(), Error> {
        for acls in acls.chunks(RULES_PER_REQUEST) {
            let request =
                CreateAclsRequest::default().with_creations(acls.iter().map(creation).collect());
            self.retry(async || {
                let results = self.ask_any(&request).await?.results;
                results.iter().map(|it| verdict(it.error_code, &it.error_message)).collect::<Result<
                    Result<(), _>,
                    _,
                >>(
                )
            })
            .await??;
        }
        Ok(())
    }

    pub async fn delete_acls(&self, filters: &[AclFilter]) -> Result<(), Error> {
        for filters in filters.chunks(RULES_PER_REQUEST) {
            let request = DeleteAclsRequest::default()
                .with_filters(filters.iter().map(wire_filter).collect());
            self.retry(async || {
                let results = self.ask_any(&request).await?.filter_results;
                results.iter().map(|it| verdict(it.error_code, &it.error_message)).collect::<Result<
                    Result<(), _>,
                    _,
                >>(
                )
            })
            .await??;
        }
        Ok(())
    }
}

fn text(text: &Arc<str>) -> StrBytes {
    text.to_string().into()
}

fn creation(acl: &Acl) -> AclCreation {
    AclCreation::default()
        .with_resource_type(acl.resource as i8)
        .with_resource_name(text(&acl.name))
        .with_resource_pattern_type(acl.pattern as i8)
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.host))
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}

fn wire_filter(filter: &AclFilter) -> DeleteAclsFilter {
    DeleteAclsFilter::default()
        .with_resource_type_filter(filter.resource.map_or(ANY_CODE, |it| it as i8))
        .with_resource_name_filter(filter.name.as_ref().map(text))
        .with_pattern_type_filter(filter.pattern.code())
        .with_principal_filter(filter.principal.as_ref().map(text))
        .with_host_filter(filter.host.as_ref().map(text))
        .with_operation(filter.operation.map_or(ANY_CODE, |it| it as i8))
        .with_permission_type(filter.permission.map_or(ANY_CODE, |it| it as i8))
}

fn own_acl(resource: &DescribeAclsResource, rule: &AclDescription) -> Option<Acl> {
    Some(Acl {
        principal: rule.principal.as_str().into(),
        resource: ResourceType::from_code(resource.resource_type)?,
        pattern: PatternType::from_code(resource.pattern_type)?,
        name: resource.resource_name.as_str().into(),
        host: rule.host.as_str().into(),
        operation: Operation::from_code(rule.operation)?,
        permission: Permission::from_code(rule.permission_type)?,
    })
}
