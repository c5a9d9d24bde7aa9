# shellcheck shell=sh disable=SC2154
# This replaces run.sh for a batch script. The #! line is followed here, as Linux would, so that the folder need not allow execution.
printf '%s\n' "$1" >"$_batch/script"
shift
_interpreter=$_shell _argument=
IFS= read -r _line <"$_batch/script"
case $_line in
  '#!PBS '* | '#!SBATCH '*) ;; # This is a disabled directive.
  '#!'*[![:space:]]*) read -r _interpreter _argument <<END
${_line#??}
END
  ;;
esac
(PATH=$_job_path && command -v "$_interpreter" >/dev/null) ||
  fail "The script's first line names $_interpreter, which this image does not have."
supervise "$(command -v env)" ${_function:+"$_function"} "$_interpreter" ${_argument:+"$_argument"} "$_batch/script" "$@"
