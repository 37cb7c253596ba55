"""What `recurra serve` turns away, and its description."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from served import body, hosts

import recurra as rc
from recurra.runtime.service.service import Service
from recurra.runtime.web.app import make_app
from recurra.runtime.web.bodies import MOST_BYTES

ROWS = hosts()
NEW = body(ROWS[90:93])
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def model():
    return rc.Mean(2).fit(ROWS[:90])


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://shop.example"}, 403),
        ({"Origin": "http://127.0.0.1:9000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "shop.example:8000", "Origin": "http://shop.example:8000"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Origin": "http://127.0.0.1:8000", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "localhost", "Content-Type": "application/json; charset=utf-8"}, 200),
    ],
    ids=str,
)
def test_only_the_servers_own_page_can_call_it_from_a_browser(model, client_of, headers, status):
    client = client_of(model)
    before = client.get("/forecast").text
    response = client.post("/observations", json=NEW, headers=headers)
    assert (response.status_code, "access-control-allow-origin" in response.headers) == (status, False)
    assert (client.get("/forecast").text == before) == (status != 200)


def test_with_a_token_all_but_health_and_the_docs_need_it(model, client_of):
    client = client_of(model, token="s3cret")
    calls = [("POST", "/observations"), ("POST", "/predict"), ("GET", "/forecast"), ("GET", "/metrics")]
    for header, status in (("", 401), ("Bearer s3cre", 401), ("Basic s3cret", 401), ("Bearer s3cret", 200)):
        headers = {"Authorization": header, "Host": "forecasts.example"}
        assert [client.request(*call, json=NEW, headers=headers).status_code for call in calls] == [status] * 4
    assert [client.get(path).status_code for path in ("/health", "/docs", "/openapi.json")] == [200] * 3
    assert client.get("/openapi.json").json()["security"] == [{"token": []}]


def test_it_does_not_start_beyond_loopback_without_a_token(run, monkeypatch):
    monkeypatch.delenv("RECURRA_TOKEN", raising=False)
    result = run("serve no-such-model --host 0.0.0.0")
    assert (result.code, "needs a token" in result.err) == (2, True)


@pytest.mark.parametrize("stated", [True, False])
def test_a_body_past_the_limit_is_refused(model, client_of, stated):
    content = b" " * (MOST_BYTES + 1)
    response = client_of(model).post("/predict", content=content if stated else iter([content]), headers=JSON)
    assert (response.status_code, "16 MB" in response.json()["detail"]) == (413, True)


@pytest.mark.parametrize("path", ["/predict", "/observations"])
def test_a_request_cannot_name_a_file(model, client_of, path, tmp_path):
    file = str(tmp_path / "rows.csv")
    ROWS.to_csv(file, index=False)
    for sent in (file, {"rows": file}, {"rows": [file]}, {"data": file}, NEW | {"future": file}, NEW | {"query": "1"}):
        assert client_of(model).post(path, json=sent).status_code == 422


@pytest.mark.parametrize("content", [b"", b"{", b"\xff", b'{"rows": [{"y": "\\ud800"}]}', b'{"rows": ' + b"[" * 9999])
def test_a_body_that_is_not_json_is_refused(model, client_of, content):
    assert client_of(model).post("/observations", content=content, headers=JSON).status_code == 422


def test_the_docs_page_loads_everything_from_the_server(model, client_of):
    client = client_of(model)
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", client.get("/docs").text)
    assert len(links) == 4
    assert all(link.startswith("/") and client.get(link).status_code == 200 for link in links)


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_undescribed_answer(model):
    import schemathesis  # slow to import

    service = Service(model, None)
    service.start(None)
    app = make_app(service)
    schema = schemathesis.openapi.from_dict(app.openapi())
    schema.app = app
    names = "not_a_server_error", "status_code_conformance", "content_type_conformance", "response_schema_conformance"
    operations = [each.ok() for each in schema.get_all_operations()]
    assert len(operations) == 5
    kinds = [each.as_strategy() for each in operations]
    kinds += [each.as_strategy(schemathesis.GenerationMode.NEGATIVE) for each in operations if each.method == "post"]

    @settings(max_examples=120)
    @given(st.one_of(kinds))
    def check(case):
        checks = [getattr(schemathesis.checks, name) for name in names]
        case.call_and_validate(base_url="http://localhost", checks=checks)

    check()
