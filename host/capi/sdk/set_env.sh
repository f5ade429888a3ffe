# Source this from bash or zsh, as you would CANN's, to run programs on the SDK.
#
# The devices are those of the stand-in for an A3 chip, unless OXCCL_SOC is set: to another chip, or
# to nothing for CPU devices.

_oxccl_sdk=$(CDPATH= cd -- "$(dirname -- "${BASH_SOURCE:-$0}")" >/dev/null && pwd)
if [ ! -e "$_oxccl_sdk/lib64/liboxccl_runtime.so" ]; then
    echo "set_env.sh: cannot find the SDK's folder; source this from bash or zsh" >&2
    unset _oxccl_sdk
    return 1
fi

export ASCEND_HOME_PATH="$_oxccl_sdk" ASCEND_TOOLKIT_HOME="$_oxccl_sdk"
export ASCEND_OPP_PATH="$_oxccl_sdk/opp"
export OXCCL_SOC="${OXCCL_SOC-A3}"
case "${LD_LIBRARY_PATH-}:" in
"$_oxccl_sdk/lib64:"*) ;;
# An empty item would stand for the current folder.
*) export LD_LIBRARY_PATH="$_oxccl_sdk/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" ;;
esac
unset _oxccl_sdk
