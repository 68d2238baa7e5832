"""What more than one test file needs. Test files import from here, and never from each other."""
