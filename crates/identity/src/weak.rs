//! Public keys under which anybody can sign. ring accepts them.

use crate::PublicKey;

/// Each encoding of a point of order 1, 2, 4 or 8, with the sign bit clear.
const SMALL_ORDER: [&str; 7] = [
    "0000000000000000000000000000000000000000000000000000000000000000",
    "0100000000000000000000000000000000000000000000000000000000000000",
    "26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05",
    "c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a",
    "ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
    "edffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
    "eeffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
];

impl PublicKey {
    /// Whether a signature under this key takes no secret to make, as with a placeholder of zeros.
    /// An agent that had one registered could later disown all that it said.
    pub fn is_weak(&self) -> bool {
        let mut unsigned = self.0;
        unsigned[31] &= 0x7f;
        base16ct::lower::encode_str(&unsigned, &mut [0; 64])
            .is_ok_and(|hex| SMALL_ORDER.contains(&hex))
    }
}

#[cfg(test)]
mod tests {
    use ring::signature::{ED25519, UnparsedPublicKey};

    use super::*;
    use crate::Signature;

    #[test]
    fn a_signature_that_took_no_secret_does_not_verify() {
        // R is the neutral point and S is 0, which fits at least one message in eight.
        let forged = Signature(std::array::from_fn(|at| u8::from(at == 0)));
        for (digits, sign) in SMALL_ORDER.iter().flat_map(|digits| [(digits, 0), (digits, 0x80)]) {
            let mut key =
                PublicKey(base16ct::lower::decode_vec(digits).unwrap().try_into().unwrap());
            key.0[31] |= sign;
            let ring = UnparsedPublicKey::new(&ED25519, key.0);
            let message = (0..=u8::MAX).find(|byte| ring.verify(&[*byte], &forged.0).is_ok());
            assert!(!key.verifies(&[message.unwrap()], &forged), "{digits}");
        }
    }
}
