"""What an editor asks of a spec. Only `server` knows the protocol, and needs pygls."""
