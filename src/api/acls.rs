//! DescribeAcls, CreateAcls and DeleteAcls. By the time of a reply, this node goes by the change.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::Context;
use super::admin::{status, submit_parts};
use super::config_resource::invalid_request;
use super::description::text;
use crate::controller::{ACLS_PER_COMMAND_MAX, CreateAcls, DeleteAcls, Refusal};
use crate::io::blocking::{self, Lane};
use crate::metadata::{
    ANY_CODE, Acl, AclFilter, Acls, Operation, PatternFilter, PatternType, Permission, ResourceType,
};

/// These requests have no timeout of their own.
const DEFAULT_TIMEOUT_MS: i32 = 0;

fn admit(context: &Context, parts: usize) -> Result<(), Refusal> {
    if context.config.authorizer.is_none() {
        let message = "ACLs are off, since authorizer.class.name is not set.";
        return Err(Refusal::new(ResponseError::SecurityDisabled, message));
    }
    match parts {
        ..=ACLS_PER_COMMAND_MAX => Ok(()),
        _ => Err(invalid_request(format!("One request may have {ACLS_PER_COMMAND_MAX} parts."))),
    }
}

pub async fn describe(
    context: &Context,
    request: DescribeAclsRequest,
    _: i16,
) -> DescribeAclsResponse {
    if let Err(refusal) = admit(context, 1) {
        return refuse_describe(refusal);
    }
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    // As in Kafka, no rule has a code that is not known.
    let Some(filter) = filter_of(&filter) else { return DescribeAclsResponse::default() };
    let acls = Arc::clone(context.image().acls());
    let resources = blocking::run(Lane::Foreground, move || by_resource(&acls, &filter)).await;
    DescribeAclsResponse::default().with_resources(resources)
}

pub(super) fn refuse_describe(Refusal { error, message }: Refusal) -> DescribeAclsResponse {
    DescribeAclsResponse::default().with_error_code(error.code()).with_error_message(Some(message))
}

fn by_resource(acls: &Acls, filter: &AclFilter) -> Vec<DescribeAclsResource> {
    let mut resources = BTreeMap::<_, Vec<_>>::new();
    for acl in acls.candidates(filter).filter(|acl| filter.selects(acl)) {
        let description = AclDescription::default()
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8);
        resources.entry((acl.resource, &acl.name, acl.pattern)).or_default().push(description);
    }
    let resources = resources.into_iter().map(|((resource, name, pattern), acls)| {
        DescribeAclsResource::default()
            .with_resource_type(resource as i8)
            .with_resource_name(text(name))
            .with_pattern_type(pattern as i8)
            .with_acls(acls)
    });
    resources.collect()
}

pub async fn create(context: &Context, request: CreateAclsRequest, _: i16) -> CreateAclsResponse {
    if let Err(refusal) = admit(context, request.creations.len()) {
        return refuse_create(&request, refusal);
    }
    let parts = request.creations.iter().map(|it| ((), acl_of(it).ok_or_else(unknown_code)));
    let results = submit_parts(context, DEFAULT_TIMEOUT_MS, parts.collect(), CreateAcls).await;
    created(results.into_iter().map(|((), result)| result))
}

pub(super) fn refuse_create(request: &CreateAclsRequest, refusal: Refusal) -> CreateAclsResponse {
    created(request.creations.iter().map(|_| Err(refusal.clone())))
}

fn created(results: impl Iterator<Item = Result<(), Refusal>>) -> CreateAclsResponse {
    let results = results.map(|result| match status(&result) {
        (0, _) => AclCreationResult::default(),
        (code, message) => {
            AclCreationResult::default().with_error_code(code).with_error_message(message)
        }
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub async fn delete(context: &Context, request: DeleteAclsRequest, _: i16) -> DeleteAclsResponse {
    if let Err(refusal) = admit(context, request.filters.len()) {
        return refuse_delete(&request, refusal);
    }
    let parts = request.filters.iter().map(|it| ((), filter_of(it).ok_or_else(unknown_code)));
    let results = submit_parts(context, DEFAULT_TIMEOUT_MS, parts.collect(), DeleteAcls).await;
    deleted(results.into_iter().map(|((), result)| result))
}

pub(super) fn refuse_delete(request: &DeleteAclsRequest, refusal: Refusal) -> DeleteAclsResponse {
    deleted(request.filters.iter().map(|_| Err(refusal.clone())))
}

fn deleted(results: impl Iterator<Item = Result<Vec<Acl>, Refusal>>) -> DeleteAclsResponse {
    let matching = |acl: &Acl| {
        DeleteAclsMatchingAcl::default()
            .with_error_message(None)
            .with_resource_type(acl.resource as i8)
            .with_resource_name(text(&acl.name))
            .with_pattern_type(acl.pattern as i8)
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    };
    let results = results.map(|result| {
        let (error_code, error_message) = status(&result);
        DeleteAclsFilterResult::default()
            .with_error_code(error_code)
            .with_error_message(error_message)
            .with_matching_acls(result.iter().flatten().map(matching).collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn unknown_code() -> Refusal {
    invalid_request("The resource type, pattern type, operation or permission is not valid here.")
}

fn acl_of(asked: &AclCreation) -> Option<Acl> {
    Some(Acl {
        principal: asked.principal.as_str().into(),
        resource: ResourceType::from_code(asked.resource_type)?,
        pattern: PatternType::from_code(asked.resource_pattern_type)?,
        name: asked.resource_name.as_str().into(),
        host: asked.host.as_str().into(),
        operation: Operation::from_code(asked.operation)?,
        permission: Permission::from_code(asked.permission_type)?,
    })
}

fn filter_of(asked: &DeleteAclsFilter) -> Option<AclFilter> {
    fn unless_any<T>(code: i8, from_code: fn(i8) -> Option<T>) -> Option<Option<T>> {
        if code == ANY_CODE { Some(None) } else { from_code(code).map(Some) }
    }
    let owned = |text: &Option<StrBytes>| text.as_deref().map(Arc::from);
    Some(AclFilter {
        principal: owned(&asked.principal_filter),
        resource: unless_any(asked.resource_type_filter, ResourceType::from_code)?,
        pattern: PatternFilter::from_code(asked.pattern_type_filter)?,
        name: owned(&asked.resource_name_filter),
        host: owned(&asked.host_filter),
        operation: unless_any(asked.operation, Operation::from_code)?,
        permission: unless_any(asked.permission_type, Permission::from_code)?,
    })
}
