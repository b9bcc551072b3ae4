"""Every field of a profile file. As in OpenShell, unknown keys are ignored."""

from nacre._policy.fields import FLAG, HARNESS, PORT, TEXT, TEXTS, endpoint_record
from nacre._policy.shapes import Either, Field, ListOf, MapOf, Number, OneOf, Record, Shape
from nacre._providers.profile import MINTED

_COUNT = Number(0, 2**63 - 1)


def _record(**fields: Shape | Field) -> Record:
    known = {key: item if isinstance(item, Field) else Field(item) for key, item in fields.items()}
    return Record(known, lenient=True)


def _strict(**fields: Shape | Field) -> Record:
    """For Nacre's own `nacre` blocks, where a misspelt key could widen a binding."""
    return Record(_record(**fields).fields)


def _required(doc: str, shape: Shape = TEXT) -> Field:
    return Field(shape, doc, required=True)


_STRATEGY = OneOf("static", "external", *MINTED)
_REFRESH = _record(
    strategy=_required("It says how a new value is obtained.", _STRATEGY),
    token_url=TEXT,
    scopes=TEXTS,
    refresh_before=TEXT,
    refresh_before_seconds=_COUNT,
    max_lifetime=TEXT,
    max_lifetime_seconds=_COUNT,
    material=ListOf(
        _record(name=_required("It names the input."), description=TEXT, required=FLAG, secret=FLAG)
    ),
    additional_outputs=ListOf(
        _record(
            output=_required("It names a further value that the refresh gives."),
            credential=_required("It names the credential that takes the value."),
        )
    ),
)
_TOKEN_GRANT = _record(
    grant_type=OneOf("", "client_credentials", "token_exchange"),
    token_endpoint=_required("It is the URL that issues tokens."),
    audience=TEXT,
    scopes=TEXTS,
    jwt_svid_audience=TEXT,
    client_assertion_type=OneOf(
        "",
        "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        "urn:ietf:params:oauth:client-assertion-type:jwt-spiffe",
    ),
    cache_ttl=TEXT,
    cache_ttl_seconds=_COUNT,
    requested_token_type=TEXT,
    subject_token=_record(
        source=_required("It is always provider_credential.", OneOf("provider_credential")),
        credential=_required("It names the credential to exchange."),
        subject_token_type=TEXT,
    ),
    audience_overrides=ListOf(
        _record(host=TEXT, port=PORT, path=TEXT, audience=TEXT, scopes=TEXTS)
    ),
)
_STORED = _strict(
    file=_required("It is the path of a JSON file on the host."),
    field=_required("It is the keys that lead to the value, joined by dots."),
    expires=TEXT,
)
_SETUP = _strict(
    sign_in=OneOf("required", "optional"),
    registry=OneOf("pip", "npm"),
    config=MapOf(_strict(env_vars=TEXTS, stored=_STORED, default=TEXT)),
    environment=MapOf(TEXT),
    commands=MapOf(TEXTS),
    home=ListOf(
        _strict(
            path=_required("It is a path in the home folder."),
            content=TEXT,
            writable=FLAG,
            source=TEXT,
        )
    ),
)
_CREDENTIAL = _record(
    name=_required("It names the credential within the profile."),
    description=TEXT,
    env_vars=TEXTS,
    required=FLAG,
    auth_style=OneOf("", "basic", "bearer", "header", "query", "path"),
    header_name=TEXT,
    query_param=TEXT,
    path_template=TEXT,
    refresh=_REFRESH,
    token_grant=_TOKEN_GRANT,
    stable_placeholder=FLAG,
    nacre=_strict(hosts=ListOf(TEXT, filled=True), stored=_STORED),
)
_BINARY = Record({"path": _required("It is the executable's real path.")}, HARNESS, lenient=True)
_FILE = _record(
    path=_required("It names the file."), content=_required("It is the file's text."), env_var=TEXT
)
PROFILE = _record(
    id=_required("It is a lower-case name such as my-api."),
    display_name=_required("It is the name that people see."),
    description=TEXT,
    category=OneOf(
        "", "other", "inference", "agent", "source_control", "messaging", "data", "knowledge"
    ),
    inference_capable=FLAG,
    credentials=ListOf(_CREDENTIAL),
    discovery=_record(credentials=TEXTS),
    endpoints=ListOf(endpoint_record(profile=True)),
    binaries=ListOf(Either(TEXT, _BINARY)),
    files=ListOf(_FILE),
    annotations=MapOf(TEXT),
    resource_version=_COUNT,
    source=TEXT,
    scope=TEXT,
    nacre=_SETUP,
)
