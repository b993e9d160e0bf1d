//! One region of AWS: its credentials, its endpoints, and signed calls to the services whose SDKs are too large to build.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::retry::RetryConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_types::service_config::ServiceConfigKey;
use http::{Request, Response};
use hyper::body::Bytes;
use tokio::sync::Mutex;

use super::failure::Failure;
use crate::CloudError;
use crate::http::{Http, causes};

const ATTEMPTS: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const CREDENTIALS_PATIENCE: Duration = Duration::from_secs(30);
/// Credentials that expire sooner than this are fetched again.
const CREDENTIALS_MARGIN: Duration = Duration::from_secs(120);

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Aws {
    config: SdkConfig,
    eks: aws_sdk_eks::Client,
    scaling: aws_sdk_autoscaling::Client,
    http: Http,
    credentials: Arc<Mutex<Option<Credentials>>>,
}

impl Aws {
    /// Credentials and endpoints come from the official chain. No credential is looked for before the first call.
    pub async fn connect(region: &str) -> Self {
        Self::with(aws_config::defaults(BehaviorVersion::latest()).region(Region::new(region.to_owned())).load().await)
    }

    /// Reads nothing from the environment.
    #[cfg(test)]
    pub fn at(endpoint: &str, region: &str) -> Self {
        use aws_credential_types::provider::SharedCredentialsProvider;
        let keys = SharedCredentialsProvider::new(Credentials::new("testing", "testing", None, None, "test"));
        let config = SdkConfig::builder().behavior_version(BehaviorVersion::latest()).credentials_provider(keys);
        Self::with(config.region(Region::new(region.to_owned())).endpoint_url(endpoint).build())
    }

    fn with(config: SdkConfig) -> Self {
        let http = Http::default();
        // The SDKs' own client puts no bound on a reply.
        let connector = SharedHttpConnector::new(http.clone());
        let retries = RetryConfig::standard().with_max_attempts(ATTEMPTS).with_initial_backoff(FIRST_BACKOFF);
        let config = config.into_builder().http_client(http_client_fn(move |_, _| connector.clone()));
        let config = config.retry_config(retries).build();
        let (eks, scaling) = (aws_sdk_eks::Client::new(&config), aws_sdk_autoscaling::Client::new(&config));
        Self { config, eks, scaling, http, credentials: Arc::default() }
    }

    pub(super) fn eks(&self) -> &aws_sdk_eks::Client {
        &self.eks
    }

    pub(super) fn scaling(&self) -> &aws_sdk_autoscaling::Client {
        &self.scaling
    }

    pub(super) fn region(&self) -> &str {
        self.config.region().map_or("", AsRef::as_ref)
    }

    /// Posts to `service`, such as `ec2`. What `read` takes for a passing failure is tried again.
    pub(super) async fn post<T>(
        &self,
        service: &str,
        headers: &[(&str, &str)],
        body: String,
        read: impl Fn(Response<Bytes>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (body, mut attempt) = (Bytes::from(body), 1);
        loop {
            let request = self.signed(service, headers, body.clone()).await?;
            match self.http.send(request).await.map_err(Failure::from).and_then(&read) {
                Err(Failure { error: CloudError::Passing(_), .. }) if attempt < ATTEMPTS => {}
                result => return result,
            }
            tokio::time::sleep(FIRST_BACKOFF * attempt).await;
            attempt += 1;
        }
    }

    async fn signed(&self, service: &str, headers: &[(&str, &str)], body: Bytes) -> Result<Request<Bytes>, CloudError> {
        let unsigned = |error: &dyn std::error::Error| CloudError::Refused(format!("cannot call {service}: {error}"));
        let (url, identity) = (self.endpoint(service), self.credentials().await?.into());
        let request = headers.iter().fold(Request::post(&url), |request, (name, value)| request.header(*name, *value));
        let mut request = request.body(body.clone()).map_err(|error| unsigned(&error))?;
        if request.uri().host().is_none() {
            return Err(CloudError::Refused(format!("the endpoint of {service}, `{url}`, is not a URL")));
        }
        let scope = v4::SigningParams::builder().identity(&identity).region(self.region()).name(service);
        let scope = scope.time(SystemTime::now()).settings(SigningSettings::default()).build();
        let scope = scope.map_err(|error| unsigned(&error))?.into();
        let signable = SignableRequest::new("POST", &url, headers.iter().copied(), SignableBody::Bytes(&body));
        let signature = signable.and_then(|signable| sign(signable, &scope)).map_err(|error| unsigned(&error))?;
        signature.into_parts().0.apply_to_request_http1x(&mut request);
        Ok(request)
    }

    /// In the SDKs' order: the service's own setting, the general one, the region's.
    fn endpoint(&self, service: &str) -> String {
        let id = service.to_uppercase();
        let key = ServiceConfigKey::builder().service_id(&id).env("AWS_ENDPOINT_URL").profile("endpoint_url").build();
        let own = self.config.service_config().zip(key.ok()).and_then(|(settings, key)| settings.load_config(key));
        if let Some(url) = own.as_deref().or(self.config.endpoint_url()) {
            return format!("{}/", url.trim_end_matches('/'));
        }
        let region = self.region();
        // GovCloud's usual endpoints are its FIPS ones.
        let fips = if self.config.use_fips() == Some(true) && !region.starts_with("us-gov-") { "-fips" } else { "" };
        let domain = match region.split('-').next() {
            Some("cn") => "amazonaws.com.cn",
            Some("eusc") => "amazonaws.eu",
            _ => "amazonaws.com",
        };
        format!("https://{service}{fips}.{region}.{domain}/")
    }

    async fn credentials(&self) -> Result<Credentials, CloudError> {
        let mut kept = self.credentials.lock().await;
        let lasts = |it: &&Credentials| it.expiry().is_none_or(|end| end > SystemTime::now() + CREDENTIALS_MARGIN);
        if let Some(credentials) = kept.as_ref().filter(lasts) {
            return Ok(credentials.clone());
        }
        let none = |why: String| CloudError::Refused(format!("no AWS credentials: {why}"));
        let chain = self.config.credentials_provider().ok_or_else(|| none("none are set".into()))?;
        let found = tokio::time::timeout(CREDENTIALS_PATIENCE, chain.provide_credentials()).await;
        let found = found.map_err(|_| CloudError::Passing("the source of AWS credentials did not answer".into()))?;
        Ok(kept.insert(found.map_err(|error| none(causes(&error)))?).clone())
    }
}

impl HttpConnector for Http {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let http = self.clone();
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
            let request = request.map(|body| Bytes::copy_from_slice(body.bytes().unwrap_or_default()));
            let response = http.send(request).await.map_err(|error| match error {
                CloudError::Passing(_) => ConnectorError::io(error.into()),
                CloudError::Refused(_) => ConnectorError::user(error.into()),
            })?;
            HttpResponse::try_from(response.map(Into::into)).map_err(|error| ConnectorError::io(error.into()))
        })
    }
}
