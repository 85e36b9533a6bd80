# shellcheck shell=bash
# Bash completion for belfry(1). Subcommands, options and their values are read from --help.

_belfry_offer() {
  mapfile -t COMPREPLY < <(compgen -W "$1" -- "$cur")
}

_belfry() {
  local cur prev words cword split
  _init_completion -s || return
  local subcommand=${words[1]} help value i operands=0 start=2

  if ((cword == 1)); then
    [[ $cur == -* ]] && _belfry_offer '--help --version' && return
    _belfry_offer "$("$1" --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z]\+\) .*/\1/p')"
    return
  fi
  help=$("$1" "$subcommand" --help 2>/dev/null) || return

  for ((i = 2; i < cword; i++)); do
    if [[ ${words[i]} == -?* && ${words[i]} != -- ]]; then
      [[ $help != *$'\n'"  ${words[i]} "[!\ ]* ]] || ((i++)) # it takes a value
    elif [[ $subcommand == run ]]; then
      # COMP_WORDS is split at = and : too, so the command is looked up there by its first word.
      while ((start < COMP_CWORD)) && [[ ${COMP_WORDS[start]} != "${words[i]}" ]]; do ((++start)); done
      [[ ${words[i]} != -- ]] || ((++start))
      _command_offset "$start"
      return
    else
      ((++operands))
    fi
  done

  if [[ $help == *$'\n'"  $prev "[!\ ]* ]] || [[ $split == true ]]; then
    value=${help#*$'\n'"  $prev "} value=${value%%[[:space:]]*}
    [[ $value != *'|'* ]] || _belfry_offer "${value//|/ }"
  elif [[ $cur == -* ]]; then
    _belfry_offer "$(sed -n 's/^  \(-.,\)\?\(--[a-z-]\+\) .*/\2/p' <<<"$help")"
  else
    case $subcommand,$operands in
      run,*) mapfile -t COMPREPLY < <(compgen -c -- "$cur") ;;
      explain,*) _filedir ;;
      stat,0 | log,0) _belfry_offer "$("$1" ps 2>/dev/null | awk 'NR > 1 { print $1 }')" ;;
      log,1) _belfry_offer 'error warn diag info debug trace data poll' ;;
    esac
  fi
}

complete -F _belfry belfry
