"""What the secure sum takes from `cryptography`: X25519, HKDF-SHA-256, ChaCha20 and Poly1305."""

import struct
from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

KEY_BYTES = 32


def public_key(private: bytes) -> bytes:
    """The public half of a private key."""
    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


def agreed_keys(private: bytes, publics: Iterable[bytes]) -> list[bytes]:
    """The key that the owner of each public key also arrives at."""
    own = X25519PrivateKey.from_private_bytes(private)
    agreed = (own.exchange(X25519PublicKey.from_public_bytes(public)) for public in publics)
    return [HKDF(SHA256(), KEY_BYTES, None, b"fedsnn secure sum").derive(secret) for secret in agreed]


def mask(key: bytes, count: int) -> NDArray[np.uint32]:
    """So many random words from a key. Each key makes only one mask, so the nonce can be fixed."""
    stream = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor()
    return np.frombuffer(stream.update(bytes(4 * count)), "<u4")


def encrypt(key: bytes, sender: int, text: bytes) -> bytes:
    """A text under a pair's key. That carries one text each way, so the sender is the nonce."""
    return ChaCha20Poly1305(key).encrypt(struct.pack("<4xQ", sender), text, None)


def decrypt(key: bytes, sender: int, ciphertext: bytes) -> bytes:
    """The text that this sender has encrypted under a pair's key."""
    return ChaCha20Poly1305(key).decrypt(struct.pack("<4xQ", sender), ciphertext, None)
