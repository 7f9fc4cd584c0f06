"""Converters for images, PDFs and HTML, which `files/conversion.py` runs in a child process.

Their libraries are slow to load, large in memory, and can be kept busy by a crafted file. In a
child they can be cancelled, and the daemon pays for none of that. Each module has a function
`convert(data, options)`, which returns a JSON object.
"""
