"""The errors that a user can cause. Any other exception is a bug in rnngen."""


class Error(Exception):
    """Base of every error that a user can cause."""


class SpecError(Error):
    """A spec cannot be found, read or understood."""


class DataError(Error):
    """An array or a data file is not what the call needs."""


class OptionError(Error):
    """An option has a value that makes no sense."""


class BuildError(Error):
    """The generated C cannot be compiled or loaded on this machine."""


class FileError(Error):
    """A file cannot be read or written."""
