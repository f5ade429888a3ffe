#!/bin/sh
# Installs the package that is beside this script into a CANN toolkit, or takes it out again.
set -eu

usage="usage: $0 [--uninstall] [TOOLKIT]
TOOLKIT is \$ASCEND_HOME_PATH unless it is given."

fail() {
    echo "install.sh: $1" >&2
    exit "${2:-1}"
}

action=install
case ${1-} in
--uninstall) action=uninstall && shift ;;
-h | --help) echo "$usage" && exit ;;
esac
case $#:${1-} in
0: | 1:[!-]*) toolkit=${1:-${ASCEND_HOME_PATH-}} ;;
*) fail "$usage" 2 ;;
esac
[ -n "$toolkit" ] || fail "ASCEND_HOME_PATH is not set. sudo drops it, so name the toolkit:
  sudo $0 [--uninstall] \"\$ASCEND_HOME_PATH\"" 2

package=$(dirname "$0")/opp/vendors/oxccl
installed=$toolkit/opp/vendors/oxccl
# Marks a folder as this script's. It holds `previous`, which is whatever was in the folder's place,
# and a file `made-NAME` for each parent folder that had to be made.
record=.install-1
list=$toolkit/conf/ascend_package_load.ini
[ -f "$list" ] || fail "$toolkit is not a toolkit of CANN 9.0.0 or later: it has no $list"
list=$(readlink -f "$list")

# Prints the package list with our entry as the file $1 has it, or with none if that file is empty.
#
# An entry is a `name:` line and exactly four more. One bad entry stops every AICPU program, and the
# shipped list has no final newline, so whatever is simply appended runs into its last line. Where
# that has happened to our entry the two are parted. All else stays as it is, the ending included.
edit_list() {
    { cat "$list" && echo; } | ENTRY=$1 awk '
        function refuse(number, reason) {
            printf "line %d %s\n", number, reason >"/dev/stderr"
            exit 1
        }
        function keep(text) {
            line[++lines] = text
            number[lines] = NR
        }
        function put(text) { out[++outs] = text }
        function put_ours(    text) {
            while ((getline text <ENVIRON["ENTRY"]) > 0) put(text)
        }
        BEGIN { ours = "name:aicpu_oxccl.tar.gz" }
        {
            at = index($0, ours)
            if (at > 1 && $0 ~ /^[a-z_]+:/) {
                keep(substr($0, 1, at - 1))
                keep(substr($0, at))
                was_joined = 1
            } else keep($0)
        }
        END {
            # The empty line after a final newline.
            has_newline = line[lines] == ""
            if (has_newline) lines--
            for (i = 1; i <= lines; i++) {
                if (line[i] ~ /^[ \t\r]*(#|$)/) {
                    put(line[i])
                    continue
                }
                if (line[i] !~ /^name:/) refuse(number[i], "is outside any entry")
                for (j = i + 1; j <= i + 4; j++) {
                    if (j > lines || line[j] !~ /^[^:]+:/ || line[j] ~ /^name:/)
                        refuse(number[i], "starts an entry that lacks its four other lines")
                    if (line[j] ~ /^load_as_per_soc:.*name:/)
                        refuse(number[j], "has the start of another entry run into it")
                }
                is_ours = line[i] == ours || line[i] == ours "\r"
                if (is_ours) put_ours()
                else for (j = i; j <= i + 4; j++) put(line[j])
                i += 4
                # The final newline came with the entry that was appended.
                if (is_ours && was_joined && i == lines) has_newline = 0
            }
            # The file is read once, so this adds nothing if the list had our entry.
            put_ours()
            for (i = 1; i <= outs; i++) printf "%s%s", out[i], (i < outs || has_newline ? "\n" : "")
        }'
}

require_writable() {
    folder=$1
    until [ -d "$folder" ]; do folder=$(dirname "$folder"); done
    [ -w "$folder" ] || fail "cannot write to $folder. Run this as root, or make it writable"
}

# Replaces the list in one step, so that no program reads half a list.
replace_list() {
    cmp -s "$scratch/list" "$list" && return
    cp "$scratch/list" "$list.oxccl"
    chmod --reference="$list" "$list.oxccl"
    [ "$(id -u)" != 0 ] || chown --reference="$list" "$list.oxccl"
    mv -f "$list.oxccl" "$list"
}

# The files are made anew, so programs that are running keep the old ones.
install_files() {
    [ -d "$installed/$record" ] && diff -r -x "$record" "$package" "$installed" >/dev/null && return
    mkdir "$scratch/$record"
    for parent in opp opp/vendors; do
        [ -d "$toolkit/$parent" ] && continue
        mkdir -m 755 "$toolkit/$parent"
        : >"$scratch/$record/made-$(basename "$parent")"
    done
    rm -rf "$installed.new"
    cp -R "$package" "$installed.new"
    chmod -R u+w,go-w,a+rX "$installed.new"
    if [ -d "$installed/$record" ]; then
        mv "$installed/$record" "$installed.new"
        rm -r "$installed"
    else
        cp -R "$scratch/$record" "$installed.new"
        if [ -e "$installed" ] || [ -L "$installed" ]; then
            mv "$installed" "$installed.new/$record/previous"
        fi
    fi
    mv "$installed.new" "$installed"
}

uninstall_files() {
    if [ ! -d "$installed/$record" ]; then
        [ ! -e "$installed" ] || echo "This script did not make $installed, so that stays."
        return
    fi
    old=$installed.old
    mv -T "$installed" "$old"
    if [ -e "$old/$record/previous" ] || [ -L "$old/$record/previous" ]; then
        mv "$old/$record/previous" "$installed"
    fi
    cp "$old/$record"/made-* "$scratch" 2>/dev/null || true
    rm -r "$old"
    for parent in opp/vendors opp; do
        [ -e "$scratch/made-$(basename "$parent")" ] || continue
        rmdir --ignore-fail-on-non-empty "$toolkit/$parent"
    done
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
entry=/dev/null
if [ $action = install ]; then
    entry=$package/aicpu/config/package_load.ini
    [ -f "$entry" ] || fail "no package is beside this script. Run \`make ascend\`, and then the one in target/ascend"
fi
edit_list "$entry" >"$scratch/list" 2>"$scratch/fault" ||
    fail "in $list, $(cat "$scratch/fault").
An entry is a \`name:\` line and exactly four more, and one bad entry stops every AICPU program.
Nothing has been changed. Mend that entry, and run this again."
require_writable "$(dirname "$list")"
require_writable "$toolkit/opp/vendors"

# The list never names a package that is not there.
if [ $action = install ]; then
    install_files
    replace_list
    echo "oxccl is installed in $installed. To use it:
  oxccl=\"$installed/$(uname -m)-linux\"
  export LD_LIBRARY_PATH=\"\$oxccl/lib64:\$LD_LIBRARY_PATH\"
  \"\$oxccl/bin/oxccl\" doctor"
else
    replace_list
    uninstall_files
    echo "oxccl is not in the package list of $toolkit."
fi
