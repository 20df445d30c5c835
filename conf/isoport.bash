# shellcheck shell=bash
# Bash completion for isoport and isoportd. Commands and options come from --help, and names from the daemon.

# Offers the lines of standard input that start with the current word. They may be anyone's text, so they are
# quoted, and kept from compgen -W, which would expand them.
_isoport_offer() {
    local line
    while IFS= read -r line; do
        printf -v line %q "$line"
        [[ $line != "$cur"* ]] || COMPREPLY+=("$line")
    done
    __ltrim_colon_completions "$cur"
}

_isoport_options() {
    grep -E '^  --' <<<"$1" | grep -oE '(^  |, )--[a-z-]+' | tr -d ' ,'
}

# _isoport_value_of OPTION HELP: what the help calls the option's value. It fails for a flag.
_isoport_value_of() {
    [[ $1 =~ ^--[a-z-]+$ && $2 =~ $'\n  '$1\ ([A-Z][A-Z=]*)\  ]] && echo "${BASH_REMATCH[1]}"
}

# _isoport_names KINDS [OPTION...]: offers the names whose kind matches a regular expression.
_isoport_names() {
    _isoport_offer < <("${words[0]}" "${@:2}" names 2>/dev/null | sed -nE "s/^([^ ]+) +($1) .*/\1/p")
}

# _isoport_methods TO [OPTION...]: offers the methods of a service, which may be slow to start or frozen.
_isoport_methods() {
    local name
    case $1 in
    \'*\' | \"*\") name=${1:1:-1} ;;
    *)
        # shellcheck disable=SC2162 # without -r it removes the backslashes, and expands nothing
        read name <<<"$1"
        ;;
    esac
    # It reads backwards to the last heading, since the service's description may have one too.
    _isoport_offer < <(timeout 2 "${words[0]}" "${@:2}" describe -- "$name" 2>/dev/null | tac |
        sed -nE '/^Methods:$/q; s/^  ([^ (]+)\(.*/\1/p' | tac)
}

# _isoport_complete KIND [OPTION...]: a word of the kind that the help names. The options find the daemon.
_isoport_complete() {
    case $1 in
    FILE | PATH) _filedir ;;
    TO | NAME) _isoport_names 'single|pool|topic|queue|remote' "${@:2}" ;;
    METHOD) _isoport_methods "$first" "${@:2}" ;;
    TOPIC) _isoport_names topic "${@:2}" ;;
    PATTERN) _isoport_names 'topic|pattern' "${@:2}" ;;
    QUEUE) _isoport_offer < <("${words[0]}" "${@:2}" queues 2>/dev/null | sed '1d; s/ .*//') ;;
    STORE) _isoport_offer < <("${words[0]}" "${@:2}" stores 2>/dev/null | sed '1d; s/ .*//') ;;
    [a-z]*'|'*) _isoport_offer <<<"${1//|/$'\n'}" ;;
    PROGRAM) _isoport_offer < <("${words[0]}" "${@:2}" programs 2>/dev/null | sed '1d; s/ .*//' | uniq) ;;
    ISOLATE)
        _isoport_offer < <("${words[0]}" "${@:2}" isolates 2>/dev/null | sed -E '1d; s/^ *[^ ]+ +//; s/  .*//')
        ;;
    esac
}

_isoport() {
    local cur prev words cword
    _init_completion -n := || return
    local help command='' first='' index kind kinds argument=0 socket=()
    help=$("${words[0]}" --help 2>/dev/null)
    for ((index = 1; index < cword; index++)); do
        if [[ ${words[index]} == -- && $command == serve ]]; then
            _command_offset $((index + 1))
            return
        elif kind=$(_isoport_value_of "${words[index]}" "$help"); then
            [[ ${words[index]} != --socket ]] || socket=(--socket "${words[index + 1]}")
            ((++index < cword)) || _isoport_complete "$kind" "${socket[@]}"
        elif [[ ${words[index]} == --* ]]; then
            [[ ${words[index]} != --socket=* ]] || socket=("${words[index]}")
        elif [[ $command ]]; then
            ((argument++)) || first=${words[index]}
        elif [[ ${words[index]} != help ]]; then
            command=${words[index]}
            help=$("${words[0]}" help "$command" 2>/dev/null)
        fi
    done
    if ((index > cword)); then
        return
    elif [[ $cur == -* ]]; then
        _isoport_offer < <(_isoport_options "$help")
    elif [[ $command ]]; then
        read -ra kinds <<<"${help//[][]/}" # Usage: isoport COMMAND ARGUMENTS...
        kind=${kinds[argument + 3]-}
        [[ $kind != NAME || ! $command =~ ^(queue|enqueue|jobs)$ ]] || kind=QUEUE
        [[ $kind != NAME || $command != store ]] || kind=STORE
        [[ $kind != NAME || $command != publish ]] || kind=TOPIC
        [[ $command != subscribe ]] || kind=PATTERN
        [[ $argument != 0 || ! $command =~ ^(start|stop|inspect)$ ]] ||
            _isoport_complete PROGRAM "${socket[@]}"
        _isoport_complete "$kind" "${socket[@]}"
    else
        _isoport_offer < <(sed -nE 's/^  ([a-z]+) .*/\1/p' <<<"$help")
    fi
}

_isoportd() {
    local cur prev words cword help kind
    _init_completion || return
    help=$("${words[0]}" --help 2>/dev/null)
    if [[ $prev == --limit ]]; then
        mapfile -t COMPREPLY < <(sed -nE 's/^ +([a-z_]+) \(a .*/\1=/p' <<<"$help" | grep -e "^$cur")
        compopt -o nospace 2>/dev/null
    elif kind=$(_isoport_value_of "$prev" "$help"); then
        _isoport_complete "$kind"
    else
        _isoport_offer < <(_isoport_options "$help")
    fi
}

complete -F _isoport isoport
complete -F _isoportd isoportd
