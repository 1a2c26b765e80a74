"""What a kernel's PTX or machine code shows about it, for the rules to judge."""
