"""Certificates made with openssl and keytool, and the settings that use them.

Like brokers.py, it needs only the standard library.
"""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from brokers import HOST, Broker, free_ports

STORE_PASSWORD = "hush-store"
PASSWORDS = {"node": "hush-node", "alice": "hush-alice"}
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
AUTHORIZER = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"


class Authority:
    """In `folder`: ca.pem and trust.p12, and for `node` and `alice` a NAME.pem and a NAME.p12."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ca = folder / "ca.pem"
        self._request("ca", "/CN=authority", "-out ca.pem")
        self._run(
            "keytool -importcert -noprompt -file ca.pem -keystore trust.p12 "
            f"-storepass {STORE_PASSWORD}"
        )
        self.issue("node")
        self.issue("alice")

    def _run(self, line: str) -> None:
        subprocess.run(line.split(), cwd=self.folder, check=True, capture_output=True)

    def _request(self, name: str, subject: str, rest: str) -> None:
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout {name}.key"
        self._run(f"openssl req -x509 -days 2 {key} -subj {subject} {rest}")

    def issue(self, name: str) -> None:
        extensions = f"-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{HOST}"
        signed = f"-CA ca.pem -CAkey ca.key {extensions} -out {name}.crt"
        self._request(name, f"/O=tests/CN={name}", signed)
        both = [(self.folder / f"{name}.{it}").read_text() for it in ("key", "crt")]
        (self.folder / f"{name}.pem").write_text("".join(both))
        self._run(
            f"openssl pkcs12 -export -in {name}.pem -out {name}.p12 -passout pass:{STORE_PASSWORD}"
        )

    def store(self, kind: str, name: str) -> dict[str, str]:
        """`kind` is keystore or truststore."""
        return {
            f"ssl.{kind}.type": "PKCS12",
            f"ssl.{kind}.location": str(self.folder / f"{name}.p12"),
            f"ssl.{kind}.password": STORE_PASSWORD,
        }

    def node_settings(self) -> dict[str, str]:
        return self.store("keystore", "node") | self.store("truststore", "trust")


def jaas(mechanism: str, user: str, rest: str = "") -> str:
    module = "plain.Plain" if mechanism == "PLAIN" else "scram.Scram"
    account = f'username="{user}" password="{PASSWORDS[user]}"'
    return f"org.apache.kafka.common.security.{module}LoginModule required {account}{rest};"


def sasl_settings(listener: str) -> dict[str, str]:
    prefix = f"listener.name.{listener.lower()}"
    users = "".join(f' user_{name}="{password}"' for name, password in PASSWORDS.items())
    return {f"{prefix}.sasl.enabled.mechanisms": ",".join(MECHANISMS)} | {
        f"{prefix}.{it.lower()}.sasl.jaas.config": jaas(it, "node", users if it == "PLAIN" else "")
        for it in MECHANISMS
    }


def add_listeners(node: Broker, protocols: Mapping[str, str]) -> dict[str, str]:
    """Before the node starts. Takes each new listener's protocol, and returns its address."""
    addresses = {name: f"{HOST}:{free_ports(1)[0]}" for name in protocols}
    controller = f"CONTROLLER://{HOST}:{node.controller_port}"
    added = [f"{name}://{address}" for name, address in addresses.items()]
    node.properties["listeners"] = ",".join([f"PLAINTEXT://{node.address}", *added, controller])
    node.properties["controller.listener.names"] = "CONTROLLER"
    everything = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **protocols}
    pairs = [f"{name}:{protocol}" for name, protocol in everything.items()]
    node.properties["listener.security.protocol.map"] = ",".join(pairs)
    for name, protocol in protocols.items():
        node.properties |= sasl_settings(name) if "SASL" in protocol else {}
    return addresses


@dataclass(frozen=True)
class Way:
    """How alice connects."""

    has_tls: bool
    mechanism: str = ""
    shows_certificate: bool = False

    @property
    def protocol(self) -> str:
        return ("SASL_" if self.mechanism else "") + ("SSL" if self.has_tls else "PLAINTEXT")

    def __str__(self) -> str:
        return f"{self.protocol} {'certificate' if self.shows_certificate else self.mechanism}"

    def file(self, authority: Authority) -> Path:
        """For Java, and for ringroad's commands."""
        settings = {"security.protocol": self.protocol}
        settings |= authority.store("truststore", "trust") if self.has_tls else {}
        settings |= authority.store("keystore", "alice") if self.shows_certificate else {}
        if self.mechanism:
            settings["sasl.mechanism"] = self.mechanism
            settings["sasl.jaas.config"] = jaas(self.mechanism, "alice")
        path = authority.folder / f"{self}.properties".replace(" ", "-")
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return path

    def environment(self, authority: Authority) -> dict[str, str]:
        """For the drivers. An empty value means none."""
        return {
            "CLIENT_CONFIG": str(self.file(authority)),
            "CLIENT_PROTOCOL": self.protocol,
            "CLIENT_CA": str(authority.ca) if self.has_tls else "",
            "CLIENT_PEM": str(authority.folder / "alice.pem") if self.shows_certificate else "",
            "CLIENT_MECHANISM": self.mechanism,
            "CLIENT_USER": "alice",
            "CLIENT_PASSWORD": PASSWORDS["alice"],
        }
