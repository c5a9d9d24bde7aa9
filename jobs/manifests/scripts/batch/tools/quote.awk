# Returns the text as one shell word on one line. The shell that reads it must have a line end in $_nl.
function quote(text) {
  gsub(/'/, "'\"'\"'", text)
  gsub(/\n/, "'\"$_nl\"'", text)
  return "'" text "'"
}
