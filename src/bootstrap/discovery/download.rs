//! Fetches a discovery file from an https URL. A password or a query in it is never printed.

use http::Uri;

use crate::cluster::kubeconfig::{Access, Trust};
use crate::cluster::{Api, Download, proxy};
use crate::error::{Error, Result};
use crate::model::endpoint::Endpoint;

/// Go's client gives up after as many.
const MAX_REQUESTS: usize = 10;
const REDIRECT_FIX: &str = "give the https URL of the file itself";

pub async fn fetch(first: &Uri, trust: &Trust) -> Result<Vec<u8>> {
    let home = Endpoint::of_url(first);
    let mut url = first.clone();
    for _ in 0..MAX_REQUESTS {
        let origin = Endpoint::of_url(&url);
        let mut access = Access::anonymous(&origin.url(), trust.clone())?;
        // A password goes only to the origin that it was given for.
        let inherited = proxy::credentials(first).filter(|_| origin == home);
        if let Some((user, password)) = proxy::credentials(&url).or(inherited) {
            access.user.username = Some(user);
            access.user.password = Some(password.into());
        }
        let query = url.query().map(|query| format!("?{query}"));
        let target = format!("{}{}", url.path(), query.unwrap_or_default());
        match Api::new(&access)?.download(&target).await? {
            Download::Content(content) => return Ok(content),
            Download::MovedTo(location) => {
                let problem =
                    format!("{origin} sent a redirect that does not lead to an https URL");
                let next = resolve(&url, &location);
                url = next.ok_or_else(|| Error::cluster(problem).fix(REDIRECT_FIX))?;
            }
        }
    }
    Err(Error::cluster(format!("{home} sent {MAX_REQUESTS} redirects in a row")).fix(REDIRECT_FIX))
}

/// Where a `Location` header leads from `base`. `None` unless that is an https URL.
fn resolve(base: &Uri, location: &str) -> Option<Uri> {
    let (authority, path) = (base.authority()?, base.path());
    let has_scheme = location.split(['/', '?', '#']).next()?.contains(':');
    let text = if has_scheme {
        location.to_owned()
    } else if location.starts_with("//") {
        format!("https:{location}")
    } else if location.starts_with('/') {
        format!("https://{authority}{location}")
    } else if location.starts_with('?') {
        format!("https://{authority}{path}{location}")
    } else {
        let (mut directory, _) = path.rsplit_once('/')?;
        let mut rest = location.trim_start_matches("./");
        while let Some(below) = rest.strip_prefix("../") {
            directory = directory.rsplit_once('/').unwrap_or_default().0;
            rest = below;
        }
        format!("https://{authority}{directory}/{rest}")
    };
    let url: Uri = text.parse().ok()?;
    (url.scheme_str() == Some("https")).then_some(url)
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;

    use super::*;
    use crate::cluster::mock::{Mock, Reply};

    fn moved(location: &str) -> Reply {
        Reply::Header(302, format!("location: {location}"))
    }

    async fn fetch_from(mock: &Mock) -> Result<Vec<u8>> {
        let endpoint = &mock.endpoint;
        let url = format!("https://joiner:open%40sesame@{endpoint}/a/b?sig=sesame");
        fetch(&url.parse().unwrap(), &Trust::Anyone).await
    }

    #[tokio::test]
    async fn the_password_is_decoded_and_stays_with_its_origin() {
        let other = Mock::serve(vec![Reply::Text(200, "found".into())]);
        let home = Mock::serve(vec![moved("../c"), moved(&other.endpoint.url())]);
        assert_eq!(fetch_from(&home).await.unwrap(), b"found");
        let heard = home.requests();
        let basic = STANDARD.encode("joiner:open@sesame");
        assert!(heard[0].starts_with("GET /a/b?sig=sesame ") && heard[1].starts_with("GET /c "));
        assert!(heard.iter().all(|head| head.contains(&basic)));
        assert!(!other.requests()[0].contains("authorization"));
    }

    #[tokio::test]
    async fn a_loop_and_a_redirect_without_tls_are_refused() {
        let plain = Mock::serve(Vec::new()).endpoint;
        let without_tls = format!("http://{plain}/");
        for (location, count) in [("/a/b", MAX_REQUESTS), (without_tls.as_str(), 1)] {
            let mock = Mock::serve((0..count).map(|_| moved(location)).collect());
            let error = fetch_from(&mock).await.unwrap_err().to_string();
            assert!(error.contains("redirect"), "{error}");
            assert!(!error.contains("sesame"), "{error}");
        }
    }
}
