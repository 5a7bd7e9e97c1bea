#!/bin/sh
# A handseal signer for an Ed25519 key in Vault's transit engine:
#
#   exec:./vault-transit.sh KEY VERSION
#
# `vault` takes its address and token from the environment, as it always does. The version is
# fixed, because after a rotation in Vault the newest would sign, and that is another key.
set -eu
key=$1 version=$2 mount=${VAULT_TRANSIT_MOUNT:-transit}
case ${3-} in
public-key)
    keys=$(vault read -format=json -field=keys "$mount/keys/$key")
    printf %s "$keys" | tr -d ' \n' | sed -n "s/.*\"$version\":{[^}]*\"public_key\":\"\([^\"]*\)\".*/\1/p"
    ;;
sign)
    base64 | tr -d '\n' | vault write -field=signature "$mount/sign/$key" key_version="$version" input=-
    ;;
*)
    echo "usage: $0 KEY VERSION public-key|sign" >&2
    exit 2
    ;;
esac
