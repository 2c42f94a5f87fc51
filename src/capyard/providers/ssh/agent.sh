# What capyard does on a server, as root, in POSIX sh. A call to one of these functions is appended.
#
# The folder $CLAIM exists while the server belongs to a Machine. Its file `phase` goes from preparing to bootstrapping,
# then to running or failed, and at last to cleaning. Long work runs detached, so that it outlives the connection, and
# holds the lock. So if a phase is unfinished and the lock is free, the work was interrupted.
#
# capyard calls inspect, start, fail, clean and logs. The script that it makes of the bootstrap data calls
# run_commands, put_file, add_group, add_user and authorize.

PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
STATE=/var/lib/capyard-ssh
CLAIM=$STATE/claim
SENTINEL=/run/cluster-api/bootstrap-success.complete

# Adds a field to the reply that capyard reads.
say() { printf 'capyard:%s=%s\n' "$1" "$2"; }
decode() { printf %s "$1" | base64 -d; }
has() { command -v "$1" >/dev/null 2>&1; }
is_host() { [ "$(cat $CLAIM/id 2>/dev/null)" = "$1" ]; }
phase() { cat $CLAIM/phase 2>/dev/null; }
enter_phase() { echo "$1" >$CLAIM/phase.new && sync $CLAIM/phase.new && mv $CLAIM/phase.new $CLAIM/phase && sync $CLAIM; }
open_lock() { mkdir -p $STATE && chmod 700 $STATE && exec 9>>$STATE/lock; }
detach() { setsid sh -c "echo \$\$ >$CLAIM/pid; . $CLAIM/agent.sh; $1" </dev/null >$CLAIM/log 2>&1 & }
# Notes a file or a user that cleaning must remove.
note_for_cleaning() { printf '%s %s\n' "$1" "$2" >>$CLAIM/undo; }

# Whether the server is a node of any cluster. If so, $evidence names the file that shows it.
is_node() {
    for evidence in /etc/kubernetes/kubelet.conf /etc/kubernetes/manifests/etcd.yaml /var/lib/etcd/member; do
        [ ! -e $evidence ] || return 0
    done
    return 1
}

# Prints the Kubernetes version that the server can run, or fails and prints why there is none.
installed_version() {
    for tool in kubeadm kubelet; do
        has $tool || { echo "$tool is not installed"; return 1; }
    done
    kubeadm=$(kubeadm version -o short 2>/dev/null) kubelet=$(kubelet --version 2>/dev/null)
    [ "$kubeadm" = "${kubelet##* }" ] || { echo "kubeadm is $kubeadm, but the kubelet is ${kubelet##* }"; return 1; }
    if [ -S /run/containerd/containerd.sock ]; then
        case $(containerd --version 2>/dev/null | cut -d' ' -f3) in
            1.[0-5].* | v1.[0-5].*) echo "containerd is older than 1.6"; return 1 ;;
        esac
    elif [ ! -S /run/crio/crio.sock ] && [ ! -S /run/cri-dockerd.sock ]; then
        echo "none of containerd, CRI-O and cri-dockerd is running"; return 1
    fi
    echo "$kubeadm"
}

report_claim() {
    [ -e $CLAIM/id ] || { say id ""; return; }
    for name in format id phase; do say $name "$(cat $CLAIM/$name)"; done
    case $(phase) in
        failed | cleaning) tail -n 12 $CLAIM/log | cut -c -300 | sed 's/^/capyard:log=/' ;;
    esac
    [ ! -e $CLAIM/kubelet.log ] || sed 's/^/capyard:kubelet=/' $CLAIM/kubelet.log
}

# kubelet_log SINCE FLAGS... The kubelet's journal from a Unix time on, and never from before this host's bootstrap.
kubelet_log() {
    begun=$(stat -c %Y $CLAIM/begun 2>/dev/null) || return 0
    since=$(($1 > begun ? $1 : begun))
    shift
    journalctl --unit=kubelet --since="@$since" --quiet --no-pager "$@" 2>/dev/null
}

# logs ID SINCE, the last as a Unix time. The bootstrap's lines have no times, so that log is given whole or not at all.
logs() {
    say id "$(cat $CLAIM/id 2>/dev/null)"
    is_host "$1" || return 0
    [ "$(stat -c %Y $CLAIM/log)" -lt "$2" ] || tail -n 5000 $CLAIM/log | awk '{ print "capyard:log=" $0 }'
    kubelet_log "$2" --lines=5000 --output=short-iso --utc | sed 's/^/capyard:kubelet=/'
}

# Asks the routing table which address the server would send from. Nothing is sent.
source_address() { ip -o route get "$1" 2>/dev/null | sed -n 's/.* src \([^ ]*\).*/\1/p'; }

inspect() {
    (
        if [ -e $STATE/lock ]; then exec 9<$STATE/lock && { flock -ns 9 || say busy yes; }; fi
        report_claim
    )
    if found=$(installed_version); then say version "$found"; else say lacks "$found"; fi
    say address "$(source_address 192.0.2.1)"
    say address6 "$(source_address 2001:db8::1 | grep -v '^fe80:')"
    say kernel_release "$(uname -r)"
    say machine "$(uname -m)"
    [ ! -r /etc/os-release ] ||
        (. /etc/os-release; say distro "$ID"; say distro_version "$VERSION_ID"; say distro_release "$VERSION_CODENAME")
    for tool in base64 flock setsid systemctl; do
        has $tool || say unusable "The server needs the program $tool"
    done
    if [ ! -e $CLAIM ] && is_node; then
        say unusable "The server is a node of some cluster, since it has $evidence. If that is over, run kubeadm reset"
    fi
}

# start ID VERSION AGENT BOOTSTRAP INSTALL CLEAN, the last four in base64.
start() {
    claim "$@" || return 0
    detach become_host
}

# fail ID MESSAGE, the last in base64. Records that the host's bootstrap data cannot run.
fail() {
    claim "$1" "" "" "" "" "" || return 0
    decode "$2" >$CLAIM/log && enter_phase failed
}

# Takes the lock and makes the claim, from the arguments of `start`. Fails if the server is taken or has begun.
claim() {
    say start "$1"
    open_lock || exit
    flock -w 3 9 || return
    if [ -e $CLAIM ]; then
        is_host "$1" && [ "$(phase)" = preparing ]
    else
        ! is_node || return
        new=$STATE/new
        rm -rf $new && mkdir $new && echo 1 >$new/format && printf %s "$1" >$new/id && echo preparing >$new/phase &&
            printf %s "$2" >$new/version && decode "$3" >$new/agent.sh && decode "$4" >$new/bootstrap.sh &&
            decode "$5" >$new/install && decode "$6" >$new/clean && : >$new/undo && : >$new/log &&
            sync $new/* && mv $new $CLAIM || exit
    fi
}

# Runs detached. The user's scripts do not inherit the lock (9), since they may start daemons.
become_host() {
    umask 022
    cd /
    if prepare 9>&- && enter_phase bootstrapping && bootstrap 9>&-; then outcome=running; else outcome=failed; fi
    [ $outcome = running ] || kubelet_log 0 --lines=2000 --output=cat |
        grep -E '"command failed"|^F[0-9]{4} |^Error: ' | tail -n 3 >$CLAIM/kubelet.log
    rm -f $CLAIM/bootstrap.sh $CLAIM/commands
    enter_phase $outcome
}

prepare() {
    wanted=$(cat $CLAIM/version)
    run_script install || { echo "installScript failed with status $?"; return 1; }
    found=$(installed_version) || { echo "$found"; return 1; }
    [ "$found" = "${wanted:-$found}" ] || { echo "kubeadm and the kubelet are $found, not $wanted"; return 1; }
}

run_script() {
    chmod 700 $CLAIM/$1
    [ "$(head -c 2 $CLAIM/$1)" = '#!' ] && shell= || shell='sh -e'
    KUBERNETES_VERSION=$(cat $CLAIM/version) $shell $CLAIM/$1
}

bootstrap() {
    : >$CLAIM/begun
    rm -f $SENTINEL
    (. $CLAIM/bootstrap.sh)
    [ -e $SENTINEL ] || { echo "The bootstrap data did not write $SENTINEL"; return 1; }
}

run_commands() { decode "$1" >$CLAIM/commands && sh $CLAIM/commands; }

# put_file PATH MODE OWNER APPEND BASE64
put_file() {
    [ -e "$1" ] || note_for_cleaning file "$1"
    mkdir -p "$(dirname "$1")" && (umask 077 && : >>"$1") && chmod "$2" "$1" || exit
    if [ "$4" ]; then decode "$5" >>"$1"; else decode "$5" >"$1"; fi || exit
    chown "$3" "$1"
}

add_group() { getent group "$1" >/dev/null || groupadd -- "$1"; }

# add_user NAME LOCK FLAGS... A user who exists, such as the one who logs in, is left as they are.
add_user() {
    user=$1 lock=$2
    shift 2
    id -- "$user" >/dev/null 2>&1 && return
    useradd -m "$@" -- "$user" && note_for_cleaning user "$user" && { [ -z "$lock" ] || passwd -l "$user"; }
}

authorize() {
    folder=$(getent passwd "$1" | cut -d: -f6)/.ssh
    mkdir -p "$folder" && printf '\n%s\n' "$2" >>"$folder/authorized_keys" &&
        chmod go-rwx "$folder" "$folder/authorized_keys" && chown "$1" "$folder" "$folder/authorized_keys"
}

# clean ID AGENT. Wipes the server if it is that host, waits for the end, and reports any claim that is left.
clean() {
    open_lock || exit
    if is_host "$1" && [ "$(phase)" != cleaning ] && ! flock -w 1 9; then
        kill -s KILL -- "-$(cat $CLAIM/pid)" 2>/dev/null
    fi
    if is_host "$1" && flock -w 240 9 && is_host "$1"; then
        decode "$2" >$CLAIM/agent.sh && enter_phase cleaning || exit
        detach become_free
        wait
    fi
    report_claim
}

become_free() {
    cd /
    wipe 9>&- && rm -rf $STATE/new && mv $CLAIM $STATE/new && rm -rf $STATE/new
}

wipe() {
    [ ! -e $CLAIM/begun ] || leave_cluster || return
    run_script clean || { echo "cleanScript failed with status $?"; return 1; }
    while read -r sort name; do
        case $sort in
            file) rm -f -- "$name" ;;
            user) ! id -- "$name" >/dev/null 2>&1 || userdel -rf -- "$name" ;;
        esac || return
    done <$CLAIM/undo
    ! is_node || { echo "$evidence is still there"; return 1; }
}

# The etcd member is not removed here. The control-plane controller does that, once it has checked the quorum.
leave_cluster() {
    sed -n 's/^ *- --data-dir=//p' /etc/kubernetes/manifests/etcd.yaml >>$CLAIM/etcd 2>/dev/null
    timeout 200 kubeadm reset --force --skip-phases=remove-etcd-member || { echo "kubeadm reset failed"; return 1; }
    if pids=$(grep -lxE 'kubelet|kube-apiserver' /proc/[0-9]*/comm 2>/dev/null) || [ "$pids" ]; then
        echo "The kubelet or an API server still runs after kubeadm reset"; return 1
    fi
    while read -r folder; do rm -rf -- "${folder:?}/member" || return; done <$CLAIM/etcd
    rm -f $SENTINEL
    [ ! -d /etc/cni/net.d ] || find /etc/cni/net.d -type f -newer $CLAIM/begun -exec rm -f {} +
    for tables in iptables ip6tables; do
        if rules=$($tables-save 2>/dev/null); then printf '%s\n' "$rules" | grep -v KUBE- | $tables-restore; fi
    done
    return 0
}
